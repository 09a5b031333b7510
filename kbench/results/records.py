"""Rows as plain data for programs, with the figures that the result file has."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .schema import COLUMNS, NUMBER_COLUMNS, ROUNDS_OF, Row

if TYPE_CHECKING:
    import pandas as pd


def as_record(row: Row) -> dict[str, Any]:
    record = {column: _as_saved(getattr(row, column)) for column in COLUMNS}
    return record | {column: tuple(map(_as_saved, record[column])) for column in ROUNDS_OF.values()}


def as_frame(rows: Iterable[Row]) -> "pd.DataFrame":
    """Text stays text, a missing number is NaN, and each list of rounds is a tuple."""
    import pandas as pd  # slow to import, and a run on the command line never needs it

    frame = pd.DataFrame([as_record(row) for row in rows], columns=list(COLUMNS))
    return frame.assign(**{column: pd.to_numeric(frame[column]) for column in NUMBER_COLUMNS})


def _as_saved(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value
