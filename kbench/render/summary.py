"""What went wrong in a run, and its totals."""

import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from ..causes import group_problems, is_own_exception
from ..results.schema import REMARKS, Key, Row, by_kernel
from ..text import count, one_line
from .timings import is_large, mean_speedup

if TYPE_CHECKING:
    from ..results.writer import ResultWriter
    from ..runner.reproducers import Reproducer

_PROBLEMS_SHOWN = 10
_BROKEN = ("error", "fail")
_STYLES = {"pass": "green", "fail": "bold red", "error": "bold red", "skip": "yellow"}


def problems_shown(rows: Sequence[Row]) -> list[Row]:
    """The row that stands for each cause."""
    return [group.rows[0] for group in group_problems(rows, _BROKEN)[:_PROBLEMS_SHOWN]]


def print_problems(
    console: Console,
    rows: Sequence[Row],
    repeat: Callable[[Row], str],
    every_row: bool,
    reproducers: "Mapping[Key, Reproducer] | None" = None,
) -> None:
    """Skips, then errors and failures. Rows with one cause are shown once."""
    for statuses in (("skip",), _BROKEN):
        groups = group_problems(rows, statuses, every_row)
        shown = groups if every_row else groups[:_PROBLEMS_SHOWN]
        for (first, *others), shared in shown:
            more = f" and {count(len(others), 'other case')}" if others else ""
            heading = f" {first.op} on {first.backend}: {first.case}{more}"
            console.print(Text.assemble((first.status.upper(), _STYLES[first.status]), heading))
            _print_indented(console, first.detail)
            if shared:
                _print_indented(console, f"It fails only when {shared}.", "bold")
            if first.is_broken and (command := repeat(first)):
                console.print(f"  {command}", style="cyan", soft_wrap=True)  # one line, to be pasted
            if reproducer := (reproducers or {}).get(first.key):
                _print_indented(console, f"{one_line(reproducer.summary, 300)}:")
                console.print(f"  python {shlex.quote(str(reproducer.script))}", style="cyan", soft_wrap=True)
            console.print()
        if any(is_own_exception(group.rows[0].detail) for group in shown):
            console.print("To have calls skipped that your kernel is not meant for, raise NotImplementedError.\n")
        if hidden := sum(len(group.rows) for group in groups[len(shown) :]):
            console.print(f"{hidden:,} more like these are in the file; --all-rows shows them.\n")


def _print_indented(console: Console, text: str, style: str = "") -> None:
    console.print(Padding(Text(text, style), (0, 0, 0, 2), expand=False))


def print_summary(console: Console, rows: Sequence[Row]) -> None:
    for backend in dict.fromkeys(row.backend for row in rows):
        own = [row for row in rows if row.backend == backend]
        timed = [row for row in own if row.speedup]
        if timed:
            note = "; geometric-mean speedup over torch:"
        else:
            note = "" if any(row.time_us or row.target for row in own) else " (not timed)"
        phrases = tally(own)
        if "skip" in phrases:
            phrases["skip"] += f" ({sum(row.status == 'skip' for row in own) / len(own):.0%})".replace("(0%", "(<1%")
        counts = Text(", ").join(Text(phrase, _STYLES[status]) for status, phrase in phrases.items())
        console.print(Text.assemble((backend, "bold"), ": ", counts, note))
        kernels = by_kernel(timed)
        width = max((len(op) for op, _ in kernels), default=0)
        for (op, _), rows_of_op in kernels.items():
            console.print(f"  {op:{width}}  {mean_speedups(rows_of_op)}")
        if len(machines := dict.fromkeys(row.machine for row in own if row.time_us and row.hardware)) > 1:
            _print_indented(console, f"Mixed hardware: {'; '.join(machines)}", "yellow")
        for cause, times in Counter(row.disturbed for row in own if row.disturbed).most_common():
            _print_indented(console, f"{count(times, 'row')} disturbed: {cause}", "yellow")
        passes = (row.detail.split("; ") for row in own if row.status == "pass")
        for remark, times in Counter(each for said in passes for each in said if each in REMARKS).most_common():
            _print_indented(console, f"{count(times, 'pass', 'passes')}: {remark}", "dim")


def print_ending(console: Console, outcome: str, writer: "ResultWriter") -> None:
    console.print(f"{outcome}. Results: {one_line(str(writer.path))}", soft_wrap=True)
    if writer.backup:
        console.print(f"The file that was there is now {one_line(str(writer.backup))}", soft_wrap=True)


def mean_speedups(rows: Sequence[Row]) -> str:
    """Small cases outnumber large ones and measure something else, so the large get a mean of their own."""
    rows = [row for row in rows if row.speedup]
    large = list(filter(is_large, rows))
    overall = f"{mean_speedup(rows):.2f}x on {count(len(rows), 'case')}" if rows else ""
    if not 0 < len(large) < len(rows):
        return overall
    return f"{overall}, {mean_speedup(large):.2f}x on the {len(large):,} of 1 MB or more"


def tally(rows: Sequence[Row]) -> dict[str, str]:
    totals: Counter[str] = Counter(row.status for row in rows)
    phrases = {
        "pass": f"{totals['pass']:,} {'compiled' if any(row.target for row in rows) else 'passed'}",
        "fail": f"{totals['fail']:,} failed",
        "error": count(totals["error"], "error"),
        "skip": f"{totals['skip']:,} skipped",
    }
    return {status: phrase for status, phrase in phrases.items() if status in totals}
