"""Converts rows to dicts and DataFrames, with numbers rounded as in the result file."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .schema import COLUMNS, COLUMNS_BY_NAME, NUMBER_COLUMNS, Row

if TYPE_CHECKING:
    import pandas as pd


def as_record(row: Row) -> dict[str, Any]:
    return {name: column.cell_type.export(getattr(row, name)) for name, column in COLUMNS_BY_NAME.items()}


def as_frame(rows: Iterable[Row]) -> "pd.DataFrame":
    """Returns rows as a DataFrame, in which a missing number is NaN and a list of rounds is a tuple."""
    import pandas as pd  # slow to import, and a run on the command line never needs it

    frame = pd.DataFrame([as_record(row) for row in rows], columns=list(COLUMNS))
    return frame.assign(**{name: pd.to_numeric(frame[name]) for name in NUMBER_COLUMNS})
