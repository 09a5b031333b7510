"""Numbers as spreadsheets write them: with decimal commas, thousands separators or a percent sign."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice

BLANKS = frozenset(["", "-", "na", "n/a", "#n/a", "<na>", "nan", "none", "null"])

_GROUPING = re.compile("[ '\u00a0\u2019\u202f]")
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_NUMBER = {
    mark: re.compile(rf"[+-]?([0-9]*|[1-9][0-9]{{0,2}}([{other}][0-9]{{3}})+)([{mark}][0-9]*)?([eE][+-]?[0-9]+)?")
    for mark, other in (".,", ",.")
}


Parser = Callable[[str], float | None]


def has_decimal_commas(text: str, delimiter: str) -> bool:
    """Whether some cell holds nothing but numbers, and one of them has a comma that can hardly be anything else."""
    decimals = "[0-9]+" if delimiter == ";" else "(?:[0-9]{1,2}|[0-9]{4,})"
    edge = f"[{re.escape(delimiter)}\n]"
    numbers = rf"(?:[0-9.]{{1,20}} ){{0,100}}[ +-]*[0-9][0-9.]{{0,20}},{decimals}(?: [0-9., ]{{0,2000}})?%?"
    cell = rf'{edge}"?{numbers}"?(?:{edge}|$)'
    return delimiter != "," and re.search(cell, text) is not None


def number_parsers(
    columns: Mapping[str, Sequence[str]], delimiter: str, commas_elsewhere: bool = False
) -> dict[str, Parser]:
    """One for each numeric column. A cell such as 1,234 is read as its column shows, or else the whole file."""
    if not commas_elsewhere and not any("," in "".join(cells) for cells in columns.values()):
        return dict.fromkeys(columns, parse_plain)
    shown = {name: _decimal_marks(cells) for name, cells in columns.items()}
    in_file = set().union(*shown.values()) or ({","} if delimiter == ";" or commas_elsewhere else set())
    return {name: partial(_parse, known_marks=marks or in_file) for name, marks in shown.items()}


def _decimal_marks(cells: Sequence[str]) -> set[str]:
    marked = (cell for cell in cells if "," in cell or "." in cell)
    shown = (marks[0] for cell in marked if len(marks := _possible_marks(_bare(cell))) == 1)
    text = "".join(cells)
    return set(shown if "," in text and "." in text else islice(shown, 1))


def parse_plain(cell: str) -> float | None:
    try:
        number = float(cell)
    except ValueError:
        return _parse(cell, {"."})
    return number if number == number else None


def _parse(cell: str, known_marks: set[str]) -> float | None:
    if known_marks == {","} and cell.replace(",", "", 1).isdecimal():
        return float(cell.replace(",", "."))
    if cell.strip().lower() in BLANKS:
        return None
    text = _bare(cell)
    marks = _possible_marks(text)
    if _EITHER_WAY.fullmatch(text):
        if len(known_marks) != 1:
            raise ValueError("could have a decimal mark or a thousands separator; save numbers without the latter")
        marks = list(known_marks)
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
