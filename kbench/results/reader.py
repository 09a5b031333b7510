"""Reads a result file as kbench wrote it."""

from pathlib import Path

import pandas as pd

from ..errors import UsageError
from .schema import COLUMNS, FORMAT, ROUND_COLUMNS, TEXT_COLUMNS, TEXT_MARK


def read_results(path: Path) -> pd.DataFrame:
    """Text stays text, a missing number is NaN, and each list of rounds is a tuple."""
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        if "format" in table and (newest := pd.to_numeric(table["format"]).max()) > FORMAT:
            raise UsageError(f"{path} has format {newest}, and this kbench reads up to {FORMAT}; upgrade it")
        if missing := [column for column in COLUMNS if column not in table]:
            raise UsageError(f"{path} is not a kbench result file: it has no column {missing[0]!r}")
        for column in COLUMNS:
            if column in TEXT_COLUMNS:
                table[column] = table[column].str.removeprefix(TEXT_MARK)
            elif column in ROUND_COLUMNS:
                table[column] = table[column].map(lambda cell: tuple(map(float, cell.split())))
            else:
                table[column] = pd.to_numeric(table[column])
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    return table
