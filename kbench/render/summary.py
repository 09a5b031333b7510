"""What went wrong in a run, and its totals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from ..results.schema import Row
from ..text import count
from .timings import is_large, mean_speedup

_PROBLEMS_SHOWN = 10
_STYLES = {"pass": "green", "fail": "bold red", "error": "bold red", "skip": "yellow"}


def print_problems(console: Console, rows: Sequence[Row], repeat: Callable[[Row], str], every_row: bool) -> None:
    """Skips, then errors and failures. Rows that say the very same thing are shown once."""
    for statuses in (("skip",), ("error", "fail")):
        alike: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for row in rows:
            if row.status in statuses:
                alike[row.op, row.backend, row.status, row.detail, row.case if every_row else ""].append(row)
        groups = list(alike.values())
        shown = groups if every_row else groups[:_PROBLEMS_SHOWN]
        for first, *others in shown:
            more = f" and {count(len(others), 'other case')}" if others else ""
            heading = f" {first.op} on {first.backend}: {first.case}{more}"
            console.print(Text.assemble((first.status.upper(), _STYLES[first.status]), heading))
            console.print(Padding(Text(first.detail), (0, 0, 0, 2), expand=False))
            if first.status != "skip":
                console.print(f"  {repeat(first)}", style="cyan", soft_wrap=True)  # one line, to be pasted
            console.print()
        if hidden := sum(map(len, groups[len(shown) :])):
            console.print(f"{hidden:,} more like these are in the file; --all-rows shows them.\n")


def print_summary(console: Console, rows: Sequence[Row]) -> None:
    for backend in dict.fromkeys(row.backend for row in rows):
        own = [row for row in rows if row.backend == backend]
        timed = [row for row in own if row.speedup]
        note = "; geometric-mean speedup over torch:" if timed else " (not timed)"
        console.print(Text.assemble((backend, "bold"), ": ", _tally(own), note))
        ops = dict.fromkeys(row.op for row in timed)
        for op in ops:
            console.print(f"  {op:{max(map(len, ops))}}  {_means([row for row in timed if row.op == op])}")


def _means(rows: Sequence[Row]) -> str:
    """Small cases outnumber large ones and measure something else, so the large get a mean of their own."""
    large = list(filter(is_large, rows))
    overall = f"{mean_speedup(rows):.2f}x on {count(len(rows), 'case')}"
    if not 0 < len(large) < len(rows):
        return overall
    return f"{overall}, {mean_speedup(large):.2f}x on the {len(large):,} of 1 MB or more"


def _tally(rows: Sequence[Row]) -> Text:
    totals = Counter(row.status for row in rows)
    phrases = {
        "pass": f"{totals['pass']:,} passed",
        "fail": f"{totals['fail']:,} failed",
        "error": count(totals["error"], "error"),
        "skip": f"{totals['skip']:,} skipped",
    }
    return Text(", ").join(Text(phrase, _STYLES[status]) for status, phrase in phrases.items() if status in totals)
