"""What the page shows of one operator, with its implementations together."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple

from ...model.dtypes import FLOATS, INTEGERS
from ...results.schema import Row
from .. import side_by_side, timings

MOST_SERIES, MOST_BARS = 6, 24
_FEWEST_SIZES = 3
_SIZE = re.compile(r"(?<![^/=])\d+(?:x\d+)*(?![^/])")  # a whole part of a case's id, or the value of an axis

Case = Mapping[str, Row]  # by backend


class Series(NamedTuple):
    """Cases that differ only in their size."""

    title: str
    cases: list[Case]


class SpeedupMap(NamedTuple):
    title: str
    dtypes: list[str]
    rows: list[tuple[str, list[tuple[float, int] | None]]]  # a layout, and each dtype's speedup and number of cases


def bytes_of(case: Case) -> int:
    return timings.a_timed_row(case).bytes or 0


def split_by_size(cases: Sequence[Case]) -> tuple[list[Series], list[Case]]:
    """The longest series, and the largest of the other cases."""
    alike: dict[str, list[Case]] = defaultdict(list)
    for case in filter(bytes_of, cases):
        alike[_SIZE.sub("\N{HORIZONTAL ELLIPSIS}", timings.a_timed_row(case).case)].append(case)
    spans = {title: max(map(bytes_of, each)) / min(map(bytes_of, each)) for title, each in alike.items()}
    varied = [x for x, each in alike.items() if spans[x] >= 2 and len(set(map(bytes_of, each))) >= _FEWEST_SIZES]
    titles = sorted(varied, key=lambda title: -spans[title] * len(alike[title]))[:MOST_SERIES]
    drawn = {id(case) for title in titles for case in alike[title]}
    others = [case for case in cases if id(case) not in drawn]
    largest = {id(case) for case in sorted(others, key=bytes_of)[-MOST_BARS:]}
    series = [Series(title, sorted(alike[title], key=bytes_of)) for title in titles]
    return series, [case for case in others if id(case) in largest]


def bars(case: Case) -> list[tuple[str, float, float]]:
    """Each implementation with its time, and that as a share of the slowest."""
    times = side_by_side.times_of(case)
    return [(name, time, time / max(times.values())) for name, time in times.items()]


def speedup_maps(rows: Sequence[Row]) -> list[SpeedupMap]:
    """Of one implementation. Small cases outnumber large ones and measure something else, so each kind has a map."""
    maps = []
    for large, title in ((True, "1 MB and more"), (False, "under 1 MB")):
        speedups: dict[tuple[str, str], list[float]] = defaultdict(list)
        for row in rows:
            if row.speedup and timings.is_large(row) == large:
                speedups["several" if "+" in row.layout else row.layout or "any", row.dtype or "any"].append(
                    row.speedup
                )
        if not speedups:
            continue
        cells = {key: (geometric_mean(each), len(each)) for key, each in speedups.items()}
        layouts = sorted({layout for layout, _ in cells}, key=lambda name: (name != "contiguous", name))
        present = {dtype for _, dtype in cells}
        dtypes = [name for name in dict.fromkeys([*FLOATS, *INTEGERS, *sorted(present)]) if name in present]
        maps.append(SpeedupMap(title, dtypes, [(x, [cells.get((x, dtype)) for dtype in dtypes]) for x in layouts]))
    return maps


def shade(speedup: float) -> str:
    """Blue for faster and orange for slower, which colour-blind readers can tell apart. Four times is the deepest."""
    depth = min(abs(math.log(speedup, 4)), 1)
    return f"rgb({'0 114 178' if speedup > 1 else '213 94 0'} / {0.55 * depth:.2f})"
