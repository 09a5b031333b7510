"""Holds a GPU run of `kbench run sub --dtype bf16` against sub's speed targets. Exits 1 on a miss."""

import math
from pathlib import Path

import typer

from kbench.errors import UsageError
from kbench.layouts import parse_shape
from kbench.results.reader import read_results

SMALLEST_OUTPUT_BYTES = 128e6

# The least speedup over torch, by the first part of a case's id.
TARGETS = {"contiguous": 1 / 1.03, "per-row": 2.0, "per-column": 2.0, "transposed": 2.0, "channels-last": 2.0}


def main(file: Path) -> None:
    try:
        rows = read_results(file).query("op == 'sub' and backend == 'triton' and dtype == 'bf16'")
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None
    large = rows[[2 * math.prod(parse_shape(shape)) >= SMALLEST_OUTPUT_BYTES for shape in rows["shape"]]]
    met = []
    for form, target in TARGETS.items():
        speedups = large[large["case"].str.startswith(f"{form}/")]["speedup"]
        least = speedups.min(skipna=False)  # NaN, and so a miss, if a case has no time or none ran
        met.append(least >= target)
        verdict = "met" if met[-1] else "MISSED"
        print(f"{form:14} least of {len(speedups)}: {least:.3f}x, target {target:.3f}x, {verdict}")
    raise typer.Exit(0 if all(met) else 1)


if __name__ == "__main__":
    typer.run(main)
