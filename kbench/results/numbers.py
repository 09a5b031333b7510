"""Parses numbers as spreadsheets write them: with a decimal comma, thousands separators or a percent sign."""

import math
import re
from collections.abc import Mapping, Sequence

# What spreadsheets, pandas and R write for a missing value, in lower case.
MISSING_VALUES = frozenset(["", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"])

# For each decimal mark, the thousands separators that go with it: the other mark, a space or an apostrophe.
_SEPARATORS = {".": ", \u00a0\u202f'\u2019", ",": ". \u00a0\u202f'\u2019"}
_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?=[.,]?\d)\d*([{mark}]\d*)?([eE][+-]?\d+)?"  # 1234.5 or 1.2345e3
        rf"|[+-]?[1-9]\d{{0,2}}([{separators}]\d{{3}})+([{mark}]\d*)?"  # 1,234.5
    )
    for mark, separators in _SEPARATORS.items()
}


def find_decimal_marks(columns: Mapping[str, Sequence[str]], delimiter: str) -> dict[str, str | None]:
    """Returns the decimal mark of each numeric column of a file, or None where the file does not settle it.

    A cell that can be read in only one way, such as 4,5 or 0.25, settles it for its column. A column with no such cell
    follows the other columns, if they agree. They may not, since a spreadsheet can leave a column as text.
    """
    has_commas = any("," in "".join(cells) for cells in columns.values())
    if not has_commas and delimiter != ";":
        return dict.fromkeys(columns, ".")
    shown = {name: {mark for mark in ".," if _shows_decimal_mark(cells, mark)} for name, cells in columns.items()}
    in_file = set().union(*shown.values())
    if not in_file and has_commas and delimiter == ";":
        in_file = {","}  # spreadsheets use semicolons in the locales that have a decimal comma
    return {name: _only(marks or in_file) for name, marks in shown.items()}


def _only(marks: set[str]) -> str | None:
    return next(iter(marks)) if len(marks) == 1 else None


def _shows_decimal_mark(cells: Sequence[str], mark: str) -> bool:
    return any(_possible_marks(cell.strip().removesuffix("%")) == [mark] for cell in cells if mark in cell)


def _possible_marks(text: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(text)]


def parse_number(cell: str, decimal_mark: str | None) -> float | None:
    """Returns a cell's number, or None for a missing value. Raises ValueError if it is ambiguous or not a number."""
    text = cell.strip()
    if text.lower() in MISSING_VALUES:
        return None
    if text.endswith("%"):
        return _to_float(text[:-1].rstrip(), decimal_mark) / 100
    return _to_float(text, decimal_mark)


def _to_float(text: str, decimal_mark: str | None) -> float:
    if text.lower() in ("inf", "infinity"):
        return math.inf
    marks = _possible_marks(text)
    if not marks:
        raise ValueError("is not a number")
    if decimal_mark in marks:
        mark = decimal_mark
    elif len(marks) == 1 or not ("." in text or "," in text):
        mark = marks[0]
    else:
        raise ValueError(
            "could have a decimal mark or a thousands separator; "
            "save the file with commas between cells, decimal points and no thousands separators"
        )
    return float(re.sub(f"[{_SEPARATORS[mark]}]", "", text).replace(",", "."))
