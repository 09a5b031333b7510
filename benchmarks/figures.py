"""Reads result files, and selects the rows that the speed targets and the plot use."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import typer

from kbench import UsageError, read_results

ELEMENTWISE = ("sub", "sub_", "sub_tile", "add_constant")
PEERS = ("compile", "flaggems")


def searches(*data: str) -> list[str]:
    """Returns the ids of searchsorted's cases with 15M values, at lengths that are not powers of two."""
    return [f"data/15000000/fp32/seq={n}/{each}" for each in data for n in (300, 5000, 50257, 10**6, 50 * 10**6)]


def read(files: Sequence[Path]) -> pd.DataFrame:
    """Returns the rows of result files, indexed by "op case". Of a row that several files hold, the last one counts.

    Where a row has kernel times, they take the place of its times, and its speedup and bandwidth follow.
    """
    try:
        rows = pd.concat(map(read_results, files)).drop_duplicates(["op", "case", "backend"], keep="last")
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None
    rows = rows.set_index(rows["op"] + " " + rows["case"])
    is_traced = rows["kernel_us"].notna() & rows["ref_kernel_us"].notna()
    own, control = (
        rows["kernel_us"].where(is_traced, rows["time_us"]),
        rows["ref_kernel_us"].where(is_traced, rows["ref_us"]),
    )
    share = rows["ceiling_share"] * rows["time_us"] / own
    return rows.assign(time_us=own, ref_us=control, speedup=control / own, ceiling_share=share)


def ours(rows: pd.DataFrame) -> pd.DataFrame:
    """Returns the rows of the backend that `backend=None` picks."""
    on_gpu = rows["op"].map(lambda op: "cuda" if op == "searchsorted" else "triton")
    return rows[(rows["backend"] == "cpu") | (rows["backend"] == on_gpu)]


def select(rows: pd.DataFrame, op: str, cases: Sequence[str]) -> pd.DataFrame:
    """Returns the rows of these cases of one operator. A case that did not run gets a row of NaN."""
    return rows.reindex([f"{op} {case}" for case in cases])


def fastest_peer(everything: pd.DataFrame, rows: pd.DataFrame) -> "pd.Series[float]":
    """Returns for each of `rows` the shortest time among eager torch and the peers that ran its case."""
    peers = everything[everything["backend"].isin(PEERS)]["time_us"].groupby(level=0).min()
    return pd.concat([rows["ref_us"], peers.reindex(rows.index)], axis=1).min(axis=1)
