"""Draws the charts of the HTML report, as SVG data URLs. No text from a result file is drawn in them."""

import base64
import io
from collections.abc import Mapping, Sequence

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator

from ...results.history import Point
from ..side_by_side import times_of
from ..timings import first_timed_row
from .operators import Case, bytes_of

TORCH_COLOUR, CEILING_COLOUR = "#9aa0a6", "#202124"
_RAW_COLOUR, _RELATIVE_COLOUR = TORCH_COLOUR, "#0072b2"
_MAX_ROOFLINE_CASES = 300  # each point adds to the page's size and to the time to draw it


def size_chart(cases: Sequence[Case], colours: Mapping[str, str]) -> str:
    """Plots time against the bytes that a call moves, with a line for each implementation."""
    axes = _log_axes("bytes moved", "time, µs")
    axes.xaxis.set_major_formatter(EngFormatter(unit="B"))
    points = pd.DataFrame(map(times_of, cases), index=list(map(bytes_of, cases))).groupby(level=0).median()
    for name, times in points.items():
        axes.plot(times.dropna(), marker="o", markersize=3.5, linewidth=1.4, color=colours[str(name)])
    _widen_limits(axes)
    ceilings = {
        row.bytes: row.bytes / row.ceiling_gbps / 1e3
        for row in map(first_timed_row, cases)
        if row.bytes and row.ceiling_gbps
    }
    axes.plot(list(ceilings), list(ceilings.values()), "--", color=CEILING_COLOUR, linewidth=1)
    return _data_url(axes)


def roofline_chart(cases: Sequence[Case], colours: Mapping[str, str]) -> str:
    """Plots TFLOP/s against arithmetic intensity, with a roofline for each dtype's peak."""
    axes = _log_axes("FLOP for each byte", "TFLOP/s")
    roofs: dict[float, float] = {}  # for each peak in TFLOP/s, the bandwidth in TB/s
    for case in cases[:_MAX_ROOFLINE_CASES]:
        if (row := first_timed_row(case)).flops and row.bytes and row.peak_tflops and row.ceiling_gbps:
            roofs[row.peak_tflops] = max(row.ceiling_gbps / 1e3, roofs.get(row.peak_tflops, 0))
            for name, time in times_of(case).items():
                axes.plot(
                    row.flops / row.bytes, row.flops / time / 1e6, "o", markersize=4.5, color=colours[name], alpha=0.8
                )
    for peak, slope in roofs.items():
        axes.plot([peak / slope / 3, 3 * peak / slope], [peak, peak], alpha=0)  # so that the ridge is in view
    _widen_limits(axes)
    left, right = axes.get_xlim()
    for peak, slope in roofs.items():
        axes.plot([left, peak / slope, right], [left * slope, peak, peak], "--", color=CEILING_COLOUR, linewidth=1)
    return _data_url(axes)


def _log_axes(x_label: str, y_label: str) -> Axes:
    axes = _axes(x_label, y_label)
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    return axes


def _widen_limits(axes: Axes) -> None:
    """Widens the limits of both logarithmic axes to hold at least two ticks, and fixes them there."""
    for axis, (low, high), limit in (
        (axes.xaxis, axes.get_xlim(), axes.set_xlim),
        (axes.yaxis, axes.get_ylim(), axes.set_ylim),
    ):
        limit(min(low / 1.3, high / 8), high * 1.3)
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)) if high < 50 * low else LogLocator(numticks=6))


def trend_chart(points: Sequence[Point]) -> str:
    """Plots a kernel's mean change in time from run to run, both raw and relative to torch."""
    axes = _axes("run", "change in time")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:+.4g}%" if value else "0"))
    axes.axhline(0, color=CEILING_COLOUR, linewidth=0.6)
    table = pd.DataFrame(points, dtype=float)
    for column, label, colour in (("raw_change", "raw", _RAW_COLOUR), ("change", "against torch", _RELATIVE_COLOUR)):
        axes.plot(table["run"] + 1, table[column], marker="o", markersize=4, color=colour, label=label)
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, -0.06), max(high, 0.06))  # or noise would fill the chart
    axes.legend(frameon=False)
    return _data_url(axes)


def _axes(x_label: str, y_label: str) -> Axes:
    margins = {"left": 0.18, "right": 0.97, "bottom": 0.14, "top": 0.97}
    axes = Figure(figsize=(5.2, 3.3)).subplots(gridspec_kw=margins)
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8eaed")
    return axes


def _data_url(axes: Axes) -> str:
    axes.minorticks_off()
    svg = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "kbench"}):
        axes.figure.savefig(svg, format="svg", dpi=150, metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
