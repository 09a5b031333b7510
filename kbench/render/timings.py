"""The table of times."""

import math
from collections.abc import Sequence
from itertools import groupby
from statistics import geometric_mean, median

from rich.console import Console
from rich.text import Text

from ..layouts import parse_shape
from ..results.schema import PLAIN_TIMER, Row
from ..text import count
from .console import make_table

_LARGE = 10**6  # bytes or elements; below this, a time is mostly the fixed cost of a call
_FOLD_BEYOND_ROWS = 30
_WIDE_COLUMNS = 100
_NOTABLE = 1.05


def is_large(row: Row) -> bool:
    return max(row.bytes or 0, math.prod(parse_shape(row.shape))) >= _LARGE


def mean_speedup(rows: Sequence[Row]) -> float:
    return geometric_mean(row.speedup for row in rows if row.speedup)


def print_timings(console: Console, rows: Sequence[Row], every_row: bool) -> None:
    timed = [row for row in rows if row.time_us is not None]
    for _, group in groupby(timed, lambda row: (row.op, row.backend)):
        _print_table(console, list(group), every_row)


def _print_table(console: Console, rows: Sequence[Row], every_row: bool) -> None:
    first, wide = rows[0], console.width >= _WIDE_COLUMNS
    threads = f", {count(first.threads, 'thread')}" if first.threads else ""
    console.print(Text.assemble((f"{first.op} on {first.backend}", "bold"), f": {first.hardware}{threads}"))

    fold = not every_row and len(rows) > _FOLD_BEYOND_ROWS
    small = [row for row in rows if fold and not is_large(row)]
    headers = ["time\nµs", "torch\nµs", "\nspeedup", "\nGB/s", "of\npeak", "host\nµs"]
    table = make_table(["\ncase"], [*headers, "torch\nhost µs", "\nspread"] if wide else headers)
    for row in rows:
        if is_large(row) or not fold:
            table.add_row(*_cells(row)[: len(table.columns)])
    if small:
        table.add_row(*_folded_cells(small)[: len(table.columns)], style="dim")
    console.print(table)

    if small:
        console.print("Cases under 1 MB share the last line; --all-rows shows each.", style="dim")
    if any(row.timer == PLAIN_TIMER for row in rows):
        console.print("* Not capturable in a graph, so both times may include launch cost.", style="dim")
    console.print()


def _cells(row: Row) -> list[str | Text]:
    assert row.time_us and row.speedup
    return [
        row.case + ("*" if row.timer == PLAIN_TIMER else ""),
        _figure(row.time_us),
        _figure(row.ref_us),
        _speedup(row.speedup),
        _figure(row.gbps),
        f"{row.ceiling_share:.0%}",
        _figure(row.host_us),
        _figure(row.ref_host_us),
        f"{(max(row.rounds_us) - min(row.rounds_us)) / row.time_us:.0%}",
    ]


def _folded_cells(rows: Sequence[Row]) -> list[str | Text]:
    def middle(column: str) -> str:
        figures = [figure for row in rows if (figure := getattr(row, column)) is not None]
        return _figure(median(figures) if figures else None)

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


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.0f}" if value >= 99.95 else f"{value:.1f}"


def _speedup(ratio: float) -> Text:
    return Text(f"{ratio:.2f}x", "green" if ratio > _NOTABLE else "red" if ratio < 1 / _NOTABLE else "")
