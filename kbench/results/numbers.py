"""Numbers as spreadsheets write them: with decimal commas, thousands separators or a percent sign."""

import re
from collections.abc import Callable, Sequence

BLANKS = frozenset(["", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"])

_GROUPING = re.compile("[ '\u00a0\u2019\u202f]")
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_NUMBER = {
    mark: re.compile(rf"[+-]?([0-9]*|[1-9][0-9]{{0,2}}([{other}][0-9]{{3}})+)([{mark}][0-9]*)?([eE][+-]?[0-9]+)?")
    for mark, other in (".,", ",.")
}


def number_parser(columns: Sequence[Sequence[str]], delimiter: str) -> Callable[[str], float | None]:
    """Reads any cell of a file's numeric columns. A cell such as 1,234 is read as the others show."""
    if not any("," in "".join(cells) for cells in columns):
        return parse_plain
    distinct = set().union(*columns)
    shown = {marks[0] for cell in distinct if len(marks := _possible_marks(_bare(cell))) == 1}
    if not shown and delimiter == ";":
        shown = {","}
    return lambda cell: _parse(cell, shown)


def parse_plain(cell: str) -> float | None:
    try:
        number = float(cell)
    except ValueError:
        return _parse(cell, {"."})
    return number if number == number else None


def _parse(cell: str, file_marks: set[str]) -> float | None:
    if cell.strip().lower() in BLANKS:
        return None
    text = _bare(cell)
    marks = _possible_marks(text)
    if _EITHER_WAY.fullmatch(text):
        if len(file_marks) != 1:
            raise ValueError("could have a decimal mark or a thousands separator; save numbers without the latter")
        marks = list(file_marks)
    if marks:
        text = text.replace("," if marks[0] == "." else ".", "").replace(",", ".")
    try:
        return float(text) / (100 if cell.strip().endswith("%") else 1)
    except ValueError:
        raise ValueError("is not a number") from None


def _bare(cell: str) -> str:
    return _GROUPING.sub("", cell.strip().removesuffix("%")).replace("\u2212", "-")


def _possible_marks(text: str) -> list[str]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
