"""Prints `kbench report` in the terminal."""

from pathlib import PurePath

from rich.console import Console
from rich.text import Text

from ...results.history import History, Trend
from ..console import make_table
from ..failures import print_failures
from ..figures import figure, percent
from ..inspection import print_kernels
from ..summary import print_summary
from ..timings import print_timings
from . import wording

_MAX_RUN_COLUMNS = 5  # the first run and the latest four, which fit 80 characters beside a case's id


def print_history(console: Console, history: History, every_row: bool) -> None:
    several = len(history.runs) > 1
    if history.machine:
        console.print(history.machine, style="bold underline")
    for number, run in enumerate(history.runs, 1):
        prefix, indent = (f"{number}. ", "   ") if several else ("", "")
        console.print(Text.assemble(prefix, (run.name, "bold")), soft_wrap=True)
        if facts := wording.describe(run):
            console.print(indent + facts, style="dim", soft_wrap=True)
    console.print()

    hides_rows = print_failures(console, history.latest, every_row)
    if several:
        console.print("Times are the latest of each case.", style="dim")
    hides_rows |= print_timings(console, history.latest, every_row)
    hides_rows |= print_kernels(console, history.latest, every_row)
    for trend in history.trends:
        _print_trend(console, history, trend)
    if history.trends:
        console.print(wording.TREND_LEGEND, style="dim", end="\n\n")
    print_summary(console, history.latest, hides_rows)


def _print_trend(console: Console, history: History, trend: Trend) -> None:
    console.print(f"Trend of {trend.op} on {trend.backend}", style="bold")
    table = make_table(["run"], wording.POINT_HEADERS)
    for point in trend.points:
        table.add_row(f"{point.run + 1}. {PurePath(history.runs[point.run].name).name}", *wording.point_cells(point))
    console.print(table, "", sep="\n")
    if trend.movers:
        places = range(len(trend.points))
        shown = [0, *places[1:][1 - _MAX_RUN_COLUMNS :]]
        table = make_table(["moved most, µs"], [*(f"run {trend.points[each].run + 1}" for each in shown), "raw"])
        for mover in trend.movers:
            table.add_row(mover.case, *(figure(mover.times_us[each]) for each in shown), percent(mover.change))
        console.print(table, "", sep="\n")
