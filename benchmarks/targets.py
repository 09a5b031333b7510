"""Checks the result files of one machine against the kernels' speed targets. Exits 1 on a miss."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import pandas as pd
import typer

from .figures import ELEMENTWISE, PEERS, fastest_peer, ours, read, searches, select

MIN_LARGE_BYTES = 256e6  # several times a GPU's L2 cache, so that such a case is bound by memory bandwidth


class Target(NamedTuple):
    """One speed target: a figure for each case, and the bound that each must reach."""

    name: str
    figures: "pd.Series[float]"  # by case; NaN where one has no time
    bound: float
    at_most: bool = False

    @property
    def misses(self) -> "pd.Series[float]":
        return self.figures[~(self.figures <= self.bound if self.at_most else self.figures >= self.bound)]


def mean(speedups: "pd.Series[float]") -> "pd.Series[float]":
    """Returns the geometric mean of the speedups as a series of one, which is NaN if any is missing."""
    is_whole = len(speedups) and speedups.notna().all()
    return pd.Series({f"geometric mean of {len(speedups)}": geometric_mean(speedups) if is_whole else math.nan})


def elements(rows: pd.DataFrame) -> "pd.Series[int]":
    return rows["shape"].map(lambda shape: 1 if shape == "0d" else math.prod(map(int, shape.split("x"))))


def of_common_searches(cuda: pd.DataFrame, triton: pd.DataFrame) -> Iterator[Target]:
    def speedups(rows: pd.DataFrame, pattern: str) -> "pd.Series[float]":
        return rows[(rows["op"] == "searchsorted") & rows["case"].str.contains(pattern)]["speedup"]

    for data, least in {"normal": 4, "log-normal": 4, "duplicates": 4, "range": 3}.items():
        yield Target(f"11M values, {data}", mean(speedups(cuda, f"^kinds/.*/{data}$")), least)
    yield Target("11M values, clusters", mean(speedups(cuda, "^kinds-clusters/")), 3)
    yield Target("11M values on triton, normal", mean(speedups(triton, "^kinds/.*/normal$")), 2.5)
    yield Target("11M values on triton, clusters", speedups(triton, "^kinds-clusters/"), 1)
    for sweep, bound in {"short-rows": 2, "cdf": 2, "cdf-rows": 1.5, "tree-rows": 1, "bins": 1}.items():
        yield Target(f"searchsorted, {sweep}", speedups(cuda, f"^{sweep}/"), bound)


def on_gpu(everything: pd.DataFrame) -> Iterator[Target]:
    """Yields the speed targets of a GPU, with their figures from these rows."""
    timed = everything[everything["time_us"].notna() & ~everything["backend"].isin(PEERS)]
    rows, triton, cuda = ours(timed), timed[timed["backend"] == "triton"], timed[timed["backend"] == "cuda"]
    for name, side, data, least_mean, least in [
        ("searchsorted", cuda, ("normal", "log-normal"), 4, 2.8),
        ("searchsorted, duplicates", cuda, ("duplicates",), 3, 1),
        ("searchsorted on triton", triton, ("normal", "log-normal"), 2, 1),
    ]:
        speedups = select(side, "searchsorted", searches(*data))["speedup"]
        yield Target(name, mean(speedups), least_mean)
        yield Target(f"{name}, each row", speedups, least)

    yield from of_common_searches(cuda, triton)

    mixed = rows[rows["case"].str.contains("^complex-scalar|^mixed/.*complex")]
    yield Target("small subs that mix complex and real", mixed["speedup"], 0.97)
    yield Target("every row", rows["speedup"], 0.97)
    short = rows[rows["case"].str.contains("^all-pairs|^channels-last/128x3x")]
    yield Target("sub over three elements, over the best peer", fastest_peer(everything, short) / short["time_us"], 1)
    large = rows[rows["op"].isin(ELEMENTWISE) & (rows["bytes"] >= MIN_LARGE_BYTES)]
    large = large[~large["layout"].str.contains("stepped")]
    is_odd = large["case"].str.contains("odd-transposed|transposed/(?:8191x8193|2048x50257)")
    is_odd_bytes = is_odd & large["dtype"].str.endswith("int8")
    yield Target("transposed bytes of odd size: share of the ceiling", large[is_odd_bytes]["ceiling_share"], 0.8)
    yield Target("other elementwise cases: share of the ceiling", large[~is_odd_bytes]["ceiling_share"], 0.9)
    behind = large["time_us"] / fastest_peer(everything, large)
    yield Target("elementwise: time over the best peer's", behind, 1.02, at_most=True)
    small = rows[(rows["op"] == "sub") & rows["dtype"].isin(["fp64", "int64"]) & (elements(rows) <= 32768)]
    yield Target("sub of up to 32,768 elements of 8 bytes", small["speedup"], 0.97)
    yield Target(
        "add_constant on cuda, broadcast",
        cuda[cuda["case"].str.contains("broadcast")].query("op == 'add_constant'")["speedup"],
        1,
    )

    def masks(length: int, *falses: object) -> pd.DataFrame:
        return select(rows, "is_all_true", [f"contiguous/{length}/false={each}" for each in falses])

    yield Target("is_all_true, stepped", rows.query("op == 'is_all_true' and layout == 'stepped'")["speedup"], 1)
    yield Target("is_all_true: share of the ceiling at 70M", masks(70 * 10**6, "none")["ceiling_share"], 0.85)
    yield Target("is_all_true: share of the ceiling at 2^30", masks(2**30, "none")["ceiling_share"], 0.95)
    yield Target("is_all_true: 2^30 with an early False", masks(2**30, "first", 10**6)["speedup"], 30)
    host = (timed["host_us"] / timed["ref_host_us"]).dropna()
    yield Target("host cost over torch's", pd.Series({f"median of {len(host)}": host.median()}), 1, at_most=True)
    yield Target("host cost over torch's, each row", host, 1.5, at_most=True)


def on_cpu(everything: pd.DataFrame) -> Iterator[Target]:
    rows = ours(everything[everything["time_us"].notna()])
    large = rows[elements(rows) >= 10**6]
    yield Target("a call on 16 elements", rows[elements(rows) == 16]["speedup"], 0.8)
    yield Target(
        "contiguous sub from 1M", large.query("op in ('sub', 'sub_') and layout == 'contiguous'")["speedup"], 0.97
    )
    yield Target("elementwise from 1M: every layout", large[large["op"].isin(ELEMENTWISE)]["speedup"], 0.95)
    yield Target("searchsorted: 1M values", large[large["op"] == "searchsorted"]["speedup"], 8)
    yield Target("is_all_true: 64M", select(rows, "is_all_true", [f"contiguous/{2**26}/false=none"])["speedup"], 8)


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
