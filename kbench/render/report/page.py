"""A report as one HTML page that loads nothing and runs nothing."""

import math
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd

from ...model.dtypes import FLOATS, INTEGERS
from ...results.groups import group_problems
from ...results.history import History
from ...results.schema import Row, by_kernel
from .. import kernels as compiled
from .. import timings
from ..figures import figure, percent
from ..repeat import repeat_command
from ..summary import mean_speedups, tally
from . import charts, wording

MOST_CHARTED = 24  # kernels of one machine
MOST_LISTED = 2000  # rows of one table
_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#808000")
_SEVERAL = "several"
_DEEPEST_SPEEDUP = 4


class SpeedupMap(NamedTuple):
    title: str
    dtypes: list[str]
    rows: list[tuple[str, list[tuple[float, int] | None]]]  # a layout, and each dtype's speedup and number of cases


class Kernel(NamedTuple):
    name: str
    rows: Sequence[Row]
    timed: Sequence[Row]
    charts: Sequence[tuple[str, str]]
    legend: dict[str, str]
    maps: Sequence[SpeedupMap]


def render_page(histories: Sequence[History]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(figure=figure, percent=percent, shade=_shade, thousands="{:,}".format)
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        machines=[(history, _kernels(history.latest)) for history in histories],
        problems=[
            (history.machine, group.rows)
            for statuses in (("error", "fail"), ("skip",))
            for history in histories
            for group in group_problems(history.latest, statuses, every_row=False)
        ],
        warnings=[warning for history in histories for run in history.runs for warning in run.warnings],
        charts=charts,
        compiled=compiled,
        wording=wording,
        timings=timings,
        tally=tally,
        mean_speedups=mean_speedups,
        repeat_command=repeat_command,
        most_charted=MOST_CHARTED,
        most_listed=MOST_LISTED,
    )


def _kernels(rows: Sequence[Row]) -> list[Kernel]:
    layouts = sorted({_main_layout(row) for row in rows}, key=lambda name: (name != "contiguous", name))
    colours = dict(zip(layouts, cycle(_PALETTE)))
    kernels: list[Kernel] = []
    for (op, backend), own in by_kernel(rows).items():
        timed = [row for row in own if row.time_us]
        table = _table(timed)
        room = sum(bool(each.charts) for each in kernels) < MOST_CHARTED
        drawn = charts.size_charts(table, colours) if room else []
        present = set(table["layout"])
        legend = {layout: colour for layout, colour in colours.items() if layout in present}
        kernels.append(Kernel(f"{op} on {backend}", own, timed, drawn, legend, _speedup_maps(table, layouts)))
    return kernels


def _main_layout(row: Row) -> str:
    return _SEVERAL if "+" in row.layout else row.layout or "any"


def _table(rows: Sequence[Row]) -> pd.DataFrame:
    figures = ["bytes", "time_us", "ref_us", "speedup", "ceiling_gbps"]
    table = pd.DataFrame([[getattr(row, name) for name in figures] for row in rows], columns=figures, dtype=float)
    return table.assign(
        layout=[_main_layout(row) for row in rows],
        dtype=[row.dtype or "any" for row in rows],
        large=[timings.is_large(row) for row in rows],
    )


def _speedup_maps(table: pd.DataFrame, layouts: Sequence[str]) -> list[SpeedupMap]:
    """Small cases outnumber large ones and measure something else, so each kind has a map."""
    maps = []
    for large, title in ((True, "1 MB and more"), (False, "under 1 MB")):
        part = table[(table["large"] == large) & (table["speedup"] > 0)]
        if part.empty:
            continue
        groups = part.groupby(["layout", "dtype"])["speedup"]
        cells = {key: (float(np.exp(np.log(speedups).mean())), len(speedups)) for key, speedups in groups}
        present = set(part["dtype"])
        dtypes = [name for name in dict.fromkeys([*FLOATS, *INTEGERS, *sorted(present)]) if name in present]
        rows = [(layout, [cells.get((layout, dtype)) for dtype in dtypes]) for layout in layouts]
        maps.append(SpeedupMap(title, dtypes, [row for row in rows if any(row[1])]))
    return maps


def _shade(speedup: float) -> str:
    """Blue for faster and orange for slower, which colour-blind readers can tell apart."""
    depth = min(abs(math.log(speedup)) / math.log(_DEEPEST_SPEEDUP), 1)
    return f"rgb({'0 114 178' if speedup > 1 else '213 94 0'} / {0.55 * depth:.2f})"
