"""Renders a report as one self-contained HTML page with no scripts."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import jinja2

from ...model.backends import TORCH
from ...results.groups import group_problems
from ...results.history import History
from ...results.schema import Row, by_kernel
from .. import inspection, side_by_side, timings
from ..figures import figure, microseconds, percent
from ..repeat import repeat_command
from ..summary import describe_speedups, tally
from . import charts, operators, wording

# These bound the time to draw the page, and its size, for a sweep of hundreds of operators.
MAX_CHARTED_OPERATORS = 24  # of one machine
MAX_LISTED_ROWS = 2000  # of one table
_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#8c564b", "#808000")


class Operator(NamedTuple):
    """What the page shows in one operator's section."""

    name: str
    rows: dict[str, list[Row]]  # by backend
    timed: dict[str, list[Row]]
    colours: dict[str, str]
    charts: list[tuple[str, str]]  # each with its caption
    bars: list[operators.Case]


def render_page(histories: Sequence[History]) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        figure=figure, percent=percent, shade=operators.shade, microseconds=microseconds, thousands="{:,}".format
    )
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        machines=[(history, _operators(history.latest)) for history in histories],
        problems=[
            (history.machine, group.rows)
            for statuses in (("error", "fail"), ("skip",))
            for history in histories
            for group in group_problems(history.latest, statuses, every_row=False)
        ],
        warnings=[warning for history in histories for run in history.runs for warning in run.warnings],
        charts=charts,
        operators=operators,
        inspection=inspection,
        wording=wording,
        timings=timings,
        tally=tally,
        describe_speedups=describe_speedups,
        repeat_command=repeat_command,
        max_charted=MAX_CHARTED_OPERATORS,
        max_listed=MAX_LISTED_ROWS,
    )


def _operators(rows: Sequence[Row]) -> list[Operator]:
    """Returns the section of each operator on one machine. An implementation has the same colour in all of them."""
    names = dict.fromkeys(row.backend for row in rows if row.time_us and row.backend != TORCH)
    colours = dict(zip(names, cycle(_PALETTE))) | {TORCH: charts.TORCH_COLOUR}
    found: list[Operator] = []
    for op, own in timings.by_operator(rows).items():
        by_backend = {backend: each for (_, backend), each in by_kernel(own).items()}
        timed = {name: some for name, each in by_backend.items() if (some := [row for row in each if row.time_us])}
        cases = timings.by_case([row for row in own if row.backend in timed])
        is_charted = sum(bool(each.timed) for each in found) < MAX_CHARTED_OPERATORS
        series, others = operators.split_by_size(cases) if is_charted else ([], [])
        drawn = [(each.title, charts.size_chart(each.cases, colours)) for each in series]
        if (series or others) and any(row.roofline_share for row in own):
            drawn.append(("roofline", charts.roofline_chart(cases, colours)))
        present = {name: colours[name] for name in side_by_side.implementations(cases)}
        found.append(Operator(op, by_backend, timed, present, drawn, others))
    return found
