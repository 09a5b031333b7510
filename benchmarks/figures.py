"""The rows of result files that the speed targets and the plot speak of."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import typer

from kbench import UsageError, read_results

ELEMENTWISE = ("sub", "sub_", "sub_tile", "add_constant")
PEERS = ("compile", "flaggems")
DATA = ("normal", "uniform", "log-normal", "duplicates")
SEVEN_ROWS = [
    *(f"plain/{2**24}/fp32/seq={length}" for length in (256, 4096, 2**16, 2**20, 2**26)),
    f"plain/{2**20}/fp32/seq={2**20}",
    f"sorter/{2**24}/fp32/seq={2**20}",
]


def odd_rows(data: str) -> list[str]:
    """The seven rows at lengths that are not powers of two."""
    return [
        *(f"data/15000000/fp32/seq={length}/{data}" for length in (250, 5000, 50257, 10**6, 50 * 10**6)),
        f"data/1000000/fp32/seq=1000000/{data}",
        f"data-sorter/15000000/fp32/seq=1000000/{data}",
    ]


def read(files: Sequence[Path]) -> pd.DataFrame:
    """Indexed by "op case". Of a row that several files hold, the last one counts."""
    try:
        rows = pd.concat(map(read_results, files)).drop_duplicates(["op", "case", "backend"], keep="last")
    except UsageError as error:
        raise typer.BadParameter(str(error)) from None
    return rows.set_index(rows["op"] + " " + rows["case"])


def ours(rows: pd.DataFrame) -> pd.DataFrame:
    """Those of the backend that `backend=None` picks."""
    on_gpu = rows["op"].map(lambda op: "cuda" if op == "searchsorted" else "triton")
    return rows[(rows["backend"] == "cpu") | (rows["backend"] == on_gpu)]


def select(rows: pd.DataFrame, op: str, cases: Sequence[str]) -> pd.DataFrame:
    """A case that did not run gets a row of NaN."""
    return rows.reindex([f"{op} {case}" for case in cases])


def fastest_peer(everything: pd.DataFrame, rows: pd.DataFrame) -> "pd.Series[float]":
    """For each of `rows`, the least time among eager torch and the peers that ran its case."""
    peers = everything[everything["backend"].isin(PEERS)]["time_us"].groupby(level=0).min()
    return pd.concat([rows["ref_us"], peers.reindex(rows.index)], axis=1).min(axis=1)
