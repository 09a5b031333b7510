"""The table of times."""

import math
from collections.abc import Iterator, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from ..model.layouts import known_shape
from ..model.text import count
from ..model.timer import EVENT_TIMER
from ..results.schema import Row, by_kernel
from .console import make_table
from .figures import figure

HEADERS = ("time\nµs", "torch\nµs", "\nspeedup", "\nGB/s", "of\npeak", "host\nµs", "torch\nhost µs", "\nspread")
UNCAPTURED_LEGEND = "* Not capturable in a graph, so both times may include launch cost."
DISTURBED_LEGEND = "! Disturbed, and measuring again did not help."

_LARGE = 10**6  # bytes or elements; below this, a time is mostly the fixed cost of a call
_FOLD_BEYOND_ROWS = 30
_MOST_ROWS = 300
_WIDE_COLUMNS = 100
_NOTABLE = 1.05


class TimingTable(NamedTuple):
    """Of one operator and backend."""

    title: str
    headers: list[str]  # of the figures
    lines: list[list[str | Text]]
    listed: Sequence[Row]  # those with a line of their own
    small: Sequence[Row]  # those that share the last
    left_out: int

    @property
    def hides_rows(self) -> bool:
        return bool(self.small or self.left_out)


def is_large(row: Row) -> bool:
    """So is a row of unknown size, which should not be folded away."""
    shape = known_shape(row.shape)
    return shape is None or max(row.bytes or 0, math.prod(shape)) >= _LARGE


def mean_speedup(rows: Sequence[Row]) -> float | None:
    speedups = [row.speedup for row in rows if row.speedup]
    return geometric_mean(speedups) if speedups else None


def has_uncaptured(rows: Sequence[Row]) -> bool:
    return any(row.timer == EVENT_TIMER for row in rows)


def timing_tables(rows: Sequence[Row], every_row: bool, width: float = math.inf) -> list[TimingTable]:
    timed = by_kernel([row for row in rows if row.time_us is not None])
    return [_timing_table(group, every_row, width) for group in timed.values()]


def legend(tables: Sequence[TimingTable]) -> Iterator[str]:
    if any(table.small for table in tables):
        yield "Cases under 1 MB share the last line of a table."
    if any(has_uncaptured([*table.listed, *table.small]) for table in tables):
        yield UNCAPTURED_LEGEND
    if any(row.disturbed for table in tables for row in table.listed):
        yield DISTURBED_LEGEND


def print_timings(console: Console, rows: Sequence[Row], every_row: bool) -> bool:
    """Returns whether any row has no line of its own."""
    tables = timing_tables(rows, every_row, console.width)
    for each in tables:
        console.print(each.title, style="bold")
        table = make_table(["\ncase"], each.headers)
        for place, line in enumerate(each.lines):
            table.add_row(*line, style="dim" if place >= len(each.listed) else None)
        console.print(table, "", sep="\n")
    if lines := list(legend(tables)):
        console.print("\n".join(lines), style="dim", end="\n\n")
    return any(table.hides_rows for table in tables)


def _timing_table(rows: Sequence[Row], every_row: bool, width: float) -> TimingTable:
    fold = not every_row and len(rows) > _FOLD_BEYOND_ROWS
    small = [row for row in rows if fold and not is_large(row)]
    listed = [row for row in rows if not fold or is_large(row)][: None if every_row else _MOST_ROWS]
    counts_flops = any(row.flops for row in rows)
    headers = HEADERS if width >= _WIDE_COLUMNS + 10 * counts_flops else HEADERS[: -2 - counts_flops]
    lines = [[*cells(row)[: 1 + len(headers)], *[_gflops(row)] * counts_flops] for row in listed]
    if left_out := len(rows) - len(small) - len(listed):
        lines.append([f"{left_out:,} more, in the file"])
    if small:
        lines.append(_folded_cells(small)[: 1 + len(headers)])
    title = ": ".join(filter(None, [f"{rows[0].op} on {rows[0].backend}", rows[0].machine]))
    return TimingTable(title, [*headers, *["\nGFLOP/s"] * counts_flops], lines, listed, small, left_out)


def cells(row: Row) -> list[str | Text]:
    assert row.time_us
    return [
        row.case + ("*" if row.timer == EVENT_TIMER else "") + "!" * bool(row.disturbed),
        figure(row.time_us),
        figure(row.ref_us),
        _speedup(row.speedup),
        figure(row.gbps),
        "-" if row.ceiling_share is None else f"{row.ceiling_share:.0%}",
        figure(row.host_us),
        figure(row.ref_host_us),
        f"{(max(row.rounds_us) - min(row.rounds_us)) / row.time_us:.0%}" if row.rounds_us else "-",
    ]


def _gflops(row: Row) -> str:
    return figure(row.flops / row.time_us / 1e3 if row.flops and row.time_us else None)


def _folded_cells(rows: Sequence[Row]) -> list[str | Text]:
    def middle(column: str) -> str:
        figures = [each for row in rows if (each := getattr(row, column)) is not None]
        return figure(median(figures) if figures else None)

    label, speedup = f"{count(len(rows), 'small case')}, typical", _speedup(mean_speedup(rows))
    return [
        label,
        middle("time_us"),
        middle("ref_us"),
        speedup,
        "",
        "",
        middle("host_us"),
        middle("ref_host_us"),
    ]


def _speedup(ratio: float | None) -> Text:
    if ratio is None:
        return Text("-")
    return Text(f"{ratio:.2f}x", "green" if ratio > _NOTABLE else "red" if ratio < 1 / _NOTABLE else "")
