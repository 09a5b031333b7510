"""Arranges one operator's cases for the HTML report: as series by size, as bars, and as heat maps of speedup."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from ...model.backends import TORCH
from ...model.dtypes import FLOATS, INTEGERS
from ...results.schema import Row
from ...results.timeline import Bar, parse_timeline
from .. import side_by_side, timings

# For each operator. These keep its charts, and its bars, to about one screen each.
MAX_SERIES = 6
MAX_BARS = 24
# With fewer sizes, or a smaller range of them, a line shows no more than bars do.
_MIN_SERIES_SIZES = 3
_MIN_SERIES_SIZE_RATIO = 2
_SIZE = re.compile(r"(?<![^/=])\d+(?:x\d+)*(?![^/])")  # a whole part of a case's id, or the value of an axis

Case = Mapping[str, Row]  # by backend


class Series(NamedTuple):
    """Cases that differ only in their size."""

    title: str
    cases: list[Case]


class SpeedupMap(NamedTuple):
    """A heat map of one implementation's geometric-mean speedups, by layout and dtype."""

    title: str
    dtypes: list[str]
    rows: list[tuple[str, list[tuple[float, int] | None]]]  # a layout, and each dtype's speedup and number of cases


def bytes_of(case: Case) -> int:
    return timings.first_timed_row(case).bytes or 0


def split_by_size(cases: Sequence[Case]) -> tuple[list[Series], list[Case]]:
    """Returns the longest series of cases that differ only in size, to plot, and the largest other cases, for bars."""
    alike: dict[str, list[Case]] = defaultdict(list)
    for case in filter(bytes_of, cases):
        alike[_SIZE.sub("\N{HORIZONTAL ELLIPSIS}", timings.first_timed_row(case).case)].append(case)
    spans = {title: max(map(bytes_of, each)) / min(map(bytes_of, each)) for title, each in alike.items()}
    varied = [
        title
        for title, each in alike.items()
        if spans[title] >= _MIN_SERIES_SIZE_RATIO and len(set(map(bytes_of, each))) >= _MIN_SERIES_SIZES
    ]
    titles = sorted(varied, key=lambda title: -spans[title] * len(alike[title]))[:MAX_SERIES]
    drawn = {id(case) for title in titles for case in alike[title]}
    others = [case for case in cases if id(case) not in drawn]
    largest = {id(case) for case in sorted(others, key=bytes_of)[-MAX_BARS:]}
    series = [Series(title, sorted(alike[title], key=bytes_of)) for title in titles]
    return series, [case for case in others if id(case) in largest]


def bars(case: Case) -> list[tuple[str, float, float]]:
    """Returns each implementation's name, its time on a case, and that time as a share of the slowest."""
    times = side_by_side.times_of(case)
    return [(name, time, time / max(times.values())) for name, time in times.items()]


def speedup_maps(rows: Sequence[Row]) -> list[SpeedupMap]:
    """Returns one implementation's heat maps of speedup: one for large cases, and one for small ones."""
    maps = []
    for large, title in ((True, "1 MB and more"), (False, "under 1 MB")):
        speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
        for row in rows:
            if row.speedup and timings.is_large(row) == large:
                layout = "several" if "+" in row.layout else row.layout or "any"
                speedups[layout, row.dtype or "any"].append(row.speedup)
        if not speedups:
            continue
        cells = {key: (geometric_mean(each), len(each)) for key, each in speedups.items()}
        layouts = sorted({layout for layout, _ in cells}, key=lambda name: (name != "contiguous", name))
        present = {dtype for _, dtype in cells}
        dtypes = [name for name in dict.fromkeys([*FLOATS, *INTEGERS, *sorted(present)]) if name in present]
        maps.append(SpeedupMap(title, dtypes, [(x, [cells.get((x, dtype)) for dtype in dtypes]) for x in layouts]))
    return maps


def shade(speedup: float) -> str:
    """Returns the CSS colour of a speedup: blue for faster and orange for slower, deepest from a factor of four."""
    depth = min(abs(math.log(speedup, 4)), 1)
    return f"rgb({'0 114 178' if speedup > 1 else '213 94 0'} / {0.55 * depth:.2f})"


def timelines(timed: Mapping[str, Sequence[Row]]) -> Iterator[tuple[Row, float, list[tuple[str, list[Bar]]]]]:
    """Yields each row from `kbench profile`, with the µs that its timeline spans and its two lanes by their names."""
    for row in [each for rows in timed.values() for each in rows if each.timeline][:MAX_BARS]:
        own, torchs = parse_timeline(row.timeline)
        if own:
            yield row, max(x.start_us + x.us for x in (*own, *torchs)), [(row.backend, own), (TORCH, torchs)]
