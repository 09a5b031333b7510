"""Draws the README's plot from a GPU run with peers: each backend's speedup over eager torch."""

from pathlib import Path

import matplotlib
import numpy as np
import typer
from matplotlib.figure import Figure

from .figures import ours, read

CASES = {
    "sub bf16, contiguous": "sub large-contiguous/8192x8192/bf16",
    "sub bf16, a value per row": "sub large-per-row/8192x8192/bf16",
    "sub bf16, transposed": "sub large-transposed/8192x8192/bf16",
    "sub bf16, transposed at odd sizes": "sub large-odd-transposed/8191x8193/bf16",
    "sub_tile bf16, half of each row": "sub_tile large-padded/8192x8192/bf16",
    "add_constant, contiguous": "add_constant large-contiguous/8192x4096/int32",
    "searchsorted, 15M values in 5,000": "searchsorted data/15000000/fp32/seq=5000/normal",
    "searchsorted, 15M values in 1M": "searchsorted data/15000000/fp32/seq=1000000/normal",
    "is_all_true, 2^30 elements": "is_all_true contiguous/1073741824/false=none",
}
COLOURS = {"kbench": "#0072b2", "torch.compile": "#e69f00", "FlagGems": "#9aa0a6"}
_BAR_HEIGHT = 0.27


def main(file: Path, picture: Path) -> None:
    rows = read([file])
    sides = [ours(rows), rows[rows["backend"] == "compile"], rows[rows["backend"] == "flaggems"]]
    figure = Figure(figsize=(8, 5), layout="constrained")
    axes = figure.subplots()
    for place, (side, (name, colour)) in enumerate(zip(sides, COLOURS.items(), strict=True)):
        speedups = side["speedup"].reindex(list(CASES.values()))
        bars = axes.barh(
            np.arange(len(CASES)) + (place - 1) * _BAR_HEIGHT, speedups, _BAR_HEIGHT, label=name, color=colour
        )
        axes.bar_label(bars, fmt="%.2fx", padding=3, fontsize=8, bbox={"color": "white", "pad": 0})
    axes.axvline(1, color="#202124", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(CASES)), list(CASES))
    axes.set(
        xlabel=f"speedup over eager torch in kernel time, {rows['hardware'].iloc[0]}", ylim=(len(CASES) - 0.5, -0.5)
    )
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    with matplotlib.rc_context({"svg.hashsalt": "kbench", "svg.fonttype": "none"}):
        figure.savefig(picture, metadata={"Date": None})


if __name__ == "__main__":
    typer.run(main)
