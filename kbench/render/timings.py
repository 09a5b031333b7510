"""The table of times."""

import math
from collections.abc import Sequence
from statistics import geometric_mean, median

from rich.console import Console
from rich.text import Text

from ..layouts import known_shape
from ..results.schema import PLAIN_TIMER, Row, by_kernel
from ..text import count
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


def is_large(row: Row) -> bool:
    """So is a row of unknown size, which should not be folded away."""
    shape = known_shape(row.shape)
    return shape is None or max(row.bytes or 0, math.prod(shape)) >= _LARGE


def mean_speedup(rows: Sequence[Row]) -> float | None:
    speedups = [row.speedup for row in rows if row.speedup]
    return geometric_mean(speedups) if speedups else None


def has_uncaptured(rows: Sequence[Row]) -> bool:
    return any(row.timer == PLAIN_TIMER for row in rows)


def print_timings(console: Console, rows: Sequence[Row], every_row: bool) -> None:
    for group in by_kernel([row for row in rows if row.time_us is not None]).values():
        _print_table(console, group, every_row)


def _print_table(console: Console, rows: Sequence[Row], every_row: bool) -> None:
    first = rows[0]
    machine = f": {first.machine}" if first.machine else ""
    console.print(Text.assemble((f"{first.op} on {first.backend}", "bold"), machine))

    fold = not every_row and len(rows) > _FOLD_BEYOND_ROWS
    small = [row for row in rows if fold and not is_large(row)]
    listed = [row for row in rows if not fold or is_large(row)]
    counts_flops = any(row.flops for row in rows)
    headers = HEADERS if console.width >= _WIDE_COLUMNS + 10 * counts_flops else HEADERS[: -2 - counts_flops]
    table = make_table(["\ncase"], [*headers, *["\nGFLOP/s"] * counts_flops])
    for row in listed if every_row else listed[:_MOST_ROWS]:
        table.add_row(*cells(row)[: 1 + len(headers)], *[_gflops(row)] * counts_flops)
    if small:
        table.add_row(*_folded_cells(small)[: 1 + len(headers)], style="dim")
    console.print(table)

    if not every_row and len(listed) > _MOST_ROWS:
        console.print(f"{len(listed) - _MOST_ROWS:,} more are in the file; --all-rows shows them.", style="dim")
    if small:
        console.print("Cases under 1 MB share the last line; --all-rows shows each.", style="dim")
    if has_uncaptured(rows):
        console.print(UNCAPTURED_LEGEND, style="dim")
    if any(row.disturbed for row in listed):
        console.print(DISTURBED_LEGEND, style="dim")
    console.print()


def cells(row: Row) -> list[str | Text]:
    assert row.time_us
    return [
        row.case + ("*" if row.timer == PLAIN_TIMER else "") + "!" * bool(row.disturbed),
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
