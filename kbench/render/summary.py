"""What went wrong in a run, and its totals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from ..results.schema import Row, by_kernel
from ..text import count
from .timings import is_large, mean_speedup

_PROBLEMS_SHOWN = 10
_STYLES = {"pass": "green", "fail": "bold red", "error": "bold red", "skip": "yellow"}


def print_problems(console: Console, rows: Sequence[Row], repeat: Callable[[Row], str], every_row: bool) -> None:
    """Skips, then errors and failures. Rows that say the very same thing are shown once."""
    for statuses in (("skip",), ("error", "fail")):
        groups = group_problems(rows, statuses, every_row)
        shown = groups if every_row else groups[:_PROBLEMS_SHOWN]
        for first, *others in shown:
            more = f" and {count(len(others), 'other case')}" if others else ""
            heading = f" {first.op} on {first.backend}: {first.case}{more}"
            console.print(Text.assemble((first.status.upper(), _STYLES[first.status]), heading))
            console.print(Padding(Text(first.detail), (0, 0, 0, 2), expand=False))
            if first.is_broken and (command := repeat(first)):
                console.print(f"  {command}", style="cyan", soft_wrap=True)  # one line, to be pasted
            console.print()
        if hidden := sum(map(len, groups[len(shown) :])):
            console.print(f"{hidden:,} more like these are in the file; --all-rows shows them.\n")


def group_problems(rows: Sequence[Row], statuses: Sequence[str], every_row: bool) -> list[list[Row]]:
    alike: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in rows:
        if row.status in statuses:
            alike[row.op, row.backend, row.status, row.detail, row.case if every_row else ""].append(row)
    return list(alike.values())


def print_summary(console: Console, rows: Sequence[Row]) -> None:
    for backend in dict.fromkeys(row.backend for row in rows):
        own = [row for row in rows if row.backend == backend]
        timed = [row for row in own if row.speedup]
        if timed:
            note = "; geometric-mean speedup over torch:"
        else:
            note = "" if any(row.time_us for row in own) else " (not timed)"
        counts = Text(", ").join(Text(phrase, _STYLES[status]) for status, phrase in tally(own).items())
        console.print(Text.assemble((backend, "bold"), ": ", counts, note))
        kernels = by_kernel(timed)
        width = max((len(op) for op, _ in kernels), default=0)
        for (op, _), rows_of_op in kernels.items():
            console.print(f"  {op:{width}}  {mean_speedups(rows_of_op)}")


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
        "pass": f"{totals['pass']:,} passed",
        "fail": f"{totals['fail']:,} failed",
        "error": count(totals["error"], "error"),
        "skip": f"{totals['skip']:,} skipped",
    }
    return {status: phrase for status, phrase in phrases.items() if status in totals}
