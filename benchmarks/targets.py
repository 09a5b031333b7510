"""Holds the runs of one machine against the speed targets of docs/performance.md. Exits 1 on a miss."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import pandas as pd
import typer

from .figures import DATA, ELEMENTWISE, SEVEN_ROWS, fastest_peer, odd_rows, ours, read, select

LARGE_BYTES, SMALL_BYTES = 256e6, 1e6


class Target(NamedTuple):
    name: str
    figures: "pd.Series[float]"  # by case; NaN where one has no time
    bound: float
    at_most: bool = False

    @property
    def misses(self) -> "pd.Series[float]":
        return self.figures[~(self.figures <= self.bound if self.at_most else self.figures >= self.bound)]


def mean(speedups: "pd.Series[float]") -> "pd.Series[float]":
    is_whole = len(speedups) and speedups.notna().all()
    return pd.Series({f"geometric mean of {len(speedups)}": geometric_mean(speedups) if is_whole else math.nan})


def host_ratios(rows: pd.DataFrame) -> "pd.Series[float]":
    small = rows[rows["bytes"] < SMALL_BYTES]
    return (small["host_us"] / small["ref_host_us"]).groupby(small["op"]).median()


def on_gpu(everything: pd.DataFrame) -> Iterator[Target]:
    rows = ours(everything)
    large = rows[rows["op"].isin(ELEMENTWISE) & (rows["bytes"] >= LARGE_BYTES)]
    large = large[~large["layout"].str.contains("stepped")]
    yield Target("elementwise: share of the copy bandwidth", large["ceiling_share"], 0.9)
    behind = large["time_us"] / fastest_peer(everything, large)
    yield Target("elementwise: time over the best peer's", behind, 1.02, at_most=True)

    yield Target("searchsorted: the seven rows", mean(select(rows, "searchsorted", SEVEN_ROWS)["speedup"]), 3)
    for data in DATA:
        speedups = select(rows, "searchsorted", odd_rows(data))["speedup"]
        yield Target(f"searchsorted: other lengths, {data}", mean(speedups), 1.5 if data == "duplicates" else 2)
        yield Target(f"searchsorted: each row of {data}", speedups, 1)
    searches = rows[(rows["op"] == "searchsorted") & rows["time_us"].notna()]
    rest = searches[searches["case"].str.startswith("batched") | (searches["bytes"] < SMALL_BYTES)]
    yield Target("searchsorted: batched or small", rest["speedup"], 1 / 1.05)

    def masks(length: int, *falses: object) -> pd.DataFrame:
        return select(rows, "is_all_true", [f"contiguous/{length}/false={each}" for each in falses])

    yield Target("is_all_true: share of the copy bandwidth at 2^30", masks(2**30, "none")["ceiling_share"], 0.95)
    yield Target("is_all_true: 2^26", masks(2**26, "none")["speedup"], 2)
    yield Target("is_all_true: 2^30 with an early False", masks(2**30, "first", 10**6)["speedup"], 30)
    yield Target("is_all_true: 4096", masks(4096, "none", "first", "middle", "last")["speedup"], 1)
    yield Target("host cost over torch's, median of each operator", host_ratios(rows), 1.5, at_most=True)


def on_cpu(everything: pd.DataFrame) -> Iterator[Target]:
    rows = ours(everything)
    rows = rows[rows["time_us"].notna()]
    elements = rows["shape"].map(lambda shape: 1 if shape == "0d" else math.prod(map(int, shape.split("x"))))
    large = rows[rows["op"].isin(ELEMENTWISE) & (elements >= 10**6)]
    yield Target("elementwise: every layout", large["speedup"], 0.95)
    yield Target("elementwise: bf16 at 1M", large.query("dtype == 'bf16' and shape == '1024x1024'")["speedup"], 1.5)
    yield Target("elementwise: transposed", large[large["layout"] == "transposed"]["speedup"], 2)
    yield Target("searchsorted: 1M values", rows[(rows["op"] == "searchsorted") & (elements >= 10**6)]["speedup"], 8)
    yield Target("is_all_true: 64M", select(rows, "is_all_true", [f"contiguous/{2**26}/false=none"])["speedup"], 8)
    yield Target("16 elements: time over torch's", 1 / rows[elements == 16]["speedup"], 3, at_most=True)


def report(target: Target) -> bool:
    figures, misses = target.figures, target.misses
    is_met = misses.empty and not figures.empty
    bound = f"at {'most' if target.at_most else 'least'} {target.bound:.2f}"
    measured = f"{figures.min():.2f} to {figures.max():.2f}, {len(figures) - len(misses)} of {len(figures)}"
    print(f"{'met' if is_met else 'MISSED':6} {target.name}, {bound}: {measured}")
    for case, figure in misses.sort_values(ascending=not target.at_most).items():
        print(f"         {figure:.3f}  {case}")
    return is_met


def main(files: list[Path]) -> None:
    rows = read(files)
    met = list(map(report, on_cpu(rows) if set(rows["device"]) == {"cpu"} else on_gpu(rows)))
    raise typer.Exit(0 if all(met) else 1)


if __name__ == "__main__":
    typer.run(main)
