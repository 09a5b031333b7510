"""The page's charts, as SVG data URLs. No text from a result file is drawn in them."""

import base64
import io
from collections.abc import Mapping, Sequence

import matplotlib
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator

from ...results.history import Point

TORCH_COLOUR, CEILING_COLOUR = "#9aa0a6", "#202124"
_RAW_COLOUR, _RELATIVE_COLOUR = TORCH_COLOUR, "#0072b2"
_MOST_VECTOR_POINTS = 1500


def size_charts(rows: pd.DataFrame, colours: Mapping[str, str]) -> list[tuple[str, str]]:
    """Time, then bandwidth, against the bytes that a call moves, each with its description."""
    rows = rows[rows["bytes"] > 0].sort_values("bytes")
    if rows.empty:
        return []
    size, ceiling = rows["bytes"], rows["ceiling_gbps"].where(rows["ceiling_gbps"] > 0)
    colour = [colours[layout] for layout in rows["layout"]]
    crowded = len(rows) > _MOST_VECTOR_POINTS

    def chart(label: str, ours: pd.Series, torch: pd.Series, limit: pd.Series, log: bool) -> str:
        axes = _axes("bytes moved", label)
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(EngFormatter(unit="B"))
        axes.xaxis.set_major_locator(LogLocator(1000 if size.max() > 1e5 * size.min() else 10))
        axes.set_xlim(min(size.min() / 2, size.max() / 20), size.max() * 2)
        axes.scatter(size, torch, s=16, marker="x", c=TORCH_COLOUR, linewidths=0.8, rasterized=crowded)
        axes.scatter(size, ours, s=18, c=colour, alpha=0.8, linewidths=0, rasterized=crowded)
        line = limit.groupby(size).max().dropna()
        axes.plot(line.index, line, "--", color=CEILING_COLOUR, linewidth=1, marker="_" if len(line) == 1 else "")
        if log:
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
            both = pd.concat([ours, torch])
            axes.set_ylim(min(both.min() / 2, both.max() / 20), both.max() * 2)
        else:
            axes.set_ylim(bottom=0)
        return _data_url(axes)

    time, torch = rows["time_us"], rows["ref_us"]
    return [
        ("time against size", chart("time, µs", time, torch, size / ceiling / 1e3, log=True)),
        ("bandwidth against size", chart("GB/s", size / time / 1e3, size / torch / 1e3, ceiling, log=False)),
    ]


def trend_chart(points: Sequence[Point]) -> str:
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
    margins = {"left": 0.15, "right": 0.97, "bottom": 0.14, "top": 0.97}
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
