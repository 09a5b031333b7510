"""The tables of times."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import geometric_mean, median
from typing import NamedTuple, TypeVar

from rich.console import Console
from rich.text import Text

from ..model.layouts import known_shape
from ..model.text import count
from ..model.timer import CPU_TIMER, EVENT_TIMER, TRACE_TIMER
from ..results.schema import Row, by_kernel_time
from . import side_by_side
from .console import make_table
from .figures import figure, microseconds

T = TypeVar("T")

KERNEL_TIME_LEGEND = "Kernel times are the GPU's own for a call, from its trace, on a cold L2."
UNCAPTURED_LEGEND = "* Not capturable in a graph, so both times may include launch cost."
DISTURBED_LEGEND = "! Disturbed, and measuring again did not help."
ROOFLINE_LEGEND = "The limit is the roofline: c where compute binds, and m where memory does."

_LARGE = 10**6  # bytes or elements; below this, a time is mostly the fixed cost of a call
_FOLD_BEYOND_ROWS = 30
_MOST_ROWS = 300
_NARROWEST_CASE = 36  # characters; a longer id is folded before a column is dropped
_NOTABLE = 1.05
_ESSENTIAL = 9  # the importance of a column that always stays


class Column(NamedTuple):
    header: str
    cell: Callable[[Row], str | Text]
    folded: Callable[[Sequence[Row]], str | Text] = lambda rows: ""
    importance: int = 0  # the least goes first when there is no room


class TimingTable(NamedTuple):
    title: str
    headers: list[str]  # of the figures
    lines: list[list[str | Text]]
    listed: int  # lines that are one case each
    hides_rows: bool
    legend: list[str]


def is_large(row: Row) -> bool:
    """So is a row of unknown size, which should not be folded away."""
    shape = known_shape(row.shape)
    return shape is None or max(row.bytes or 0, math.prod(shape)) >= _LARGE


def mean_speedup(rows: Sequence[Row]) -> float | None:
    speedups = [speedup for row in rows if (speedup := by_kernel_time(row).speedup)]
    return geometric_mean(speedups) if speedups else None


def timing_tables(rows: Sequence[Row], every_row: bool, width: float = math.inf) -> list[TimingTable]:
    """One for each operator and type of device, since a CPU has another control than a GPU."""
    tables: list[TimingTable] = []
    on_devices = ([row for row in rows if (row.timer == CPU_TIMER or row.device == "cpu") == x] for x in (False, True))
    for own in (own for each in on_devices for own in by_operator(each).values()):
        if len(timed := {row.backend for row in own if row.time_us}) > 1:
            tables += comparing([row for row in own if row.backend in timed], every_row, width)
        elif timed:
            tables.append(in_detail([row for row in own if row.time_us], every_row, width))
    return tables


def by_operator(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """As they are shown."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.op].append(by_kernel_time(row))
    return groups


def by_case(rows: Sequence[Row]) -> list[dict[str, Row]]:
    """The cases that have a time, each with its rows by backend."""
    cases: dict[str, dict[str, Row]] = defaultdict(dict)
    for row in rows:
        cases[row.case][row.backend] = row
    return [each for each in cases.values() if any(row.time_us for row in each.values())]


def a_timed_row(rows: Mapping[str, Row]) -> Row:
    return next(row for row in rows.values() if row.time_us)


def legend(tables: Sequence[TimingTable]) -> list[str]:
    return list(dict.fromkeys(line for table in tables for line in table.legend))


def print_timings(console: Console, rows: Sequence[Row], every_row: bool) -> bool:
    """Returns whether any row has no line of its own."""
    tables = timing_tables(rows, every_row, console.width)
    for each in tables:
        console.print(each.title, style="bold")
        table = make_table(["case"], each.headers)
        for place, line in enumerate(each.lines):
            table.add_row(*line, style="dim" if place >= each.listed else None)
        console.print(table, "", sep="\n")
    if lines := legend(tables):
        console.print("\n".join(lines), style="dim", end="\n\n")
    return any(table.hides_rows for table in tables)


def in_detail(rows: Sequence[Row], every_row: bool, width: float = math.inf) -> TimingTable:
    """Of one implementation."""
    listed, small, left_out = _fold(rows, is_large, every_row)
    is_traced = any(row.timer == TRACE_TIMER for row in rows)
    columns = _columns(rows, is_traced)
    room = _room(width, listed)
    while sum(_width(each, listed) for each in columns) > room and any(
        each.importance < _ESSENTIAL for each in columns
    ):
        columns.remove(min(columns, key=lambda each: each.importance))
    lines: list[list[str | Text]] = [
        [_label([row], is_traced), *(each.cell(row) for each in columns)] for row in listed
    ]
    lines += [[f"{left_out:,} more, in the file"]] * bool(left_out)
    if small:
        lines.append([f"{count(len(small), 'small case')}, typical", *(each.folded(small) for each in columns)])
    title = ": ".join(filter(None, [f"{rows[0].op} on {rows[0].backend}", rows[0].machine]))
    notes = [*_legend(listed, small), *[ROOFLINE_LEGEND] * any(row.bound for row in listed)]
    return TimingTable(title, [each.header for each in columns], lines, len(listed), bool(small or left_out), notes)


def comparing(rows: Sequence[Row], every_row: bool, width: float = math.inf) -> Iterator[TimingTable]:
    """Of several implementations, in as many tables as the width calls for."""
    cases = by_case(rows)
    listed, small, left_out = _fold(cases, lambda each: is_large(a_timed_row(each)), every_row)
    names, is_traced = side_by_side.implementations(cases), any(row.timer == TRACE_TIMER for row in rows)
    times = list(map(side_by_side.times_of, small))
    typical = {name: median(found) for name in names if (found := [each[name] for each in times if name in each])}
    title = ": ".join(filter(None, [rows[0].op, ", ".join(dict.fromkeys(row.machine for row in rows if row.machine))]))
    notes = [
        side_by_side.BEST_LEGEND,
        *_legend(*([x for each in part for x in each.values()] for part in (listed, small))),
    ]
    for group in side_by_side.in_groups(names, _room(width, rows)):
        lines: list[list[str | Text]] = [
            [_label([*x.values()], is_traced), *side_by_side.cells(x, group)] for x in listed
        ]
        lines += [[f"{left_out:,} more, in the file"]] * bool(left_out)
        if small:
            figures = (side_by_side.timed_cell(typical, x, is_traced) if x in typical else "-" for x in group)
            lines.append([f"{count(len(small), 'small case')}, typical", *figures])
        yield TimingTable(title, list(group.values()), lines, len(listed), bool(small or left_out), notes)


def _fold(cases: Sequence[T], is_big: Callable[[T], bool], every_row: bool) -> tuple[list[T], list[T], int]:
    """Those with a line of their own, those that share the last, and how many are left out."""
    fold = not every_row and len(cases) > _FOLD_BEYOND_ROWS
    small = [each for each in cases if fold and not is_big(each)]
    listed = [each for each in cases if not fold or is_big(each)][: None if every_row else _MOST_ROWS]
    return listed, small, len(cases) - len(small) - len(listed)


def _room(width: float, rows: Sequence[Row]) -> float:
    """Beside the cases."""
    return width - min(max((len(_label([row])) for row in rows), default=0), _NARROWEST_CASE)


def _label(rows: Sequence[Row], is_traced: bool = False) -> str:
    marks = "*" * any(x.timer == EVENT_TIMER for x in rows) + "~" * (is_traced and any(map(_is_untraced, rows)))
    return rows[0].case + marks + "!" * any(x.disturbed for x in rows)


def _is_untraced(row: Row) -> bool:
    return bool(row.time_us) and row.timer != TRACE_TIMER


def _legend(listed: Sequence[Row], small: Sequence[Row]) -> Iterator[str]:
    timers = {row.timer for row in (*listed, *small)}
    if TRACE_TIMER in timers:
        yield KERNEL_TIME_LEGEND
        yield from ["~ No kernel time, so this is the time of the whole call."] * any(map(_is_untraced, listed))
    if small:
        yield "Cases under 1 MB share the last line of a table."
    if EVENT_TIMER in timers:
        yield UNCAPTURED_LEGEND
    if any(row.disturbed for row in listed):
        yield DISTURBED_LEGEND


def _columns(rows: Sequence[Row], is_traced: bool) -> list[Column]:
    has_flops = any(row.flops for row in rows)
    columns = [
        _time(f"{'kernel' if is_traced else 'time'}\nµs", "time_us", _ESSENTIAL, is_traced),
        _time("torch\nµs", "ref_us", _ESSENTIAL, is_traced),
        Column("speedup", lambda row: _speedup(row.speedup), lambda rows: _speedup(mean_speedup(rows)), _ESSENTIAL),
        Column("GB/s", lambda row: figure(row.gbps), importance=4 if has_flops else _ESSENTIAL),
        *[Column("TFLOP/s", _tflops, importance=_ESSENTIAL)] * has_flops,
        Column("of\nlimit" if has_flops else "of\npeak", _share, importance=_ESSENTIAL),
        *[_time("host\nµs", "host_us", 5), _time("torch\nhost µs", "ref_host_us", 2)] * any(x.host_us for x in rows),
        Column("spread", _spread, importance=1),
    ]
    if any(abs((row.peak_bytes or 0) - (row.ref_peak_bytes or 0)) >= _LARGE for row in rows):
        columns.insert(-1, Column("peak MB\n/ torch's", _peak_memory, importance=3))
    return columns


def _time(header: str, name: str, importance: int, is_traced: bool = False) -> Column:
    def typical(rows: Sequence[Row]) -> str:
        figures = [each for row in rows if (each := getattr(row, name)) is not None]
        return microseconds(median(figures) if figures else None, is_traced)

    return Column(header, lambda row: typical([row]), typical, importance)


def _width(column: Column, rows: Sequence[Row]) -> int:
    return 2 + max(map(len, [*column.header.split("\n"), *map(column.cell, rows)]))


def _tflops(row: Row) -> str:
    return f"{row.tflops:.2g}" if row.tflops and row.tflops < 1 else figure(row.tflops)


def _share(row: Row) -> str:
    share = row.roofline_share or row.ceiling_share
    return "-" if share is None else f"{share:.0%} {row.bound[:1]}".rstrip()


def _spread(row: Row) -> str:
    return f"{(max(row.rounds_us) - min(row.rounds_us)) / row.time_us:.0%}" if row.rounds_us and row.time_us else "-"


def _peak_memory(row: Row) -> str:
    return " / ".join(figure(None if each is None else each / 1e6) for each in (row.peak_bytes, row.ref_peak_bytes))


def _speedup(ratio: float | None) -> Text:
    if ratio is None:
        return Text("-")
    return Text(f"{ratio:.2f}x", "green" if ratio > _NOTABLE else "red" if ratio < 1 / _NOTABLE else "")
