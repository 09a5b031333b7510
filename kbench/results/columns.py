"""Turns a sheet's text into values, column by column, and names the first cell that is no such value."""

import io
import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from ..model.outcome import Status
from ..model.text import one_line
from .arrays import Floats, padded, rounds_matrix
from .kernels import parse_kernels
from .numbers import BLANKS, Parser, number_parsers, parse_plain
from .schema import (
    FORMAT,
    INTEGER_COLUMNS,
    KEY_COLUMNS,
    MAX_ROUNDS,
    NUMBER_COLUMNS,
    RATE_COLUMNS,
    ROUNDS_OF,
    TEXT_MARK,
    Row,
    Times,
)
from .sheet import BadFile, NoRows, Sheet, no_such_columns

_SHORTEST_US, _LONGEST_US = 1e-6, 1e12
_OFTEN_EMPTY = (
    "disturbed",
    "target",
    "settings",
    "code",
    "cause",
    "stage",
    "error",
    "location",
    "remarks",
    "loaded",
    "after",
    "solution",
    "bound",
)
_BLANK_ROW = Row()


class Columns(NamedTuple):
    values: dict[str, list[Any]]
    rounds: dict[str, Floats]  # a matrix for each column of rounds
    lines: list[int]


def parse_columns(sheet: Sheet) -> Columns:
    if not sheet.lines:
        raise NoRows("it has a header and no rows")
    if "format" in sheet.columns:  # first, since a newer format may spell anything else differently
        number = number_parsers({"format": sheet.columns["format"]}, sheet.delimiter)["format"]
        newest = max(each or FORMAT for each in _parse_column(sheet, "format", number))
        if newest > FORMAT:
            raise BadFile(f"it has format {newest:g}, and this kbench reads up to {FORMAT}; upgrade kbench")
    if lacking := [name for name in (*KEY_COLUMNS, "time_us") if name not in sheet.columns]:
        raise no_such_columns(lacking)

    rounds = {name: _parse_rounds(sheet, name) for name in ROUNDS_OF.values() if name in sheet.columns}
    names = [name for name in sheet.columns if name not in ("format", *rounds)]
    numeric = {name: sheet.columns[name] for name in names if name in NUMBER_COLUMNS}
    numbers = number_parsers(numeric, sheet.delimiter, sheet.has_decimal_commas)
    readers = {**dict.fromkeys(KEY_COLUMNS, _name), "status": _status, "kernels": _kernels, "first_index": _index}
    readers |= dict.fromkeys(_OFTEN_EMPTY, _text_or_blank)
    values = {
        name: _parse_numbers(sheet, name, numbers[name])
        if name in numbers
        else _parse_column(sheet, name, readers.get(name, _text))
        for name in names
    }
    _require_times(values, rounds, sheet)
    _require_kernels(values, sheet)
    return Columns(values, rounds, sheet.lines)


def _require_times(values: dict[str, list[Any]], rounds: dict[str, Floats], sheet: Sheet) -> None:
    """A passing row may lack a time, but only if the rest of the row agrees that it was not timed."""
    for index, time in enumerate(values["time_us"]):
        if time is not None or ("status" in values and values["status"][index] != "pass"):
            continue
        cell = sheet.columns["time_us"][index].strip()
        signs_of_timing = [bool(values["ref_us"][index])] if "ref_us" in values else []
        if "rounds_us" in rounds:
            signs_of_timing.append(not math.isnan(rounds["rounds_us"][index, 0]))
        if any(signs_of_timing) or not (signs_of_timing or ("status" in values and not cell)):
            what = "NaN" if cell.lower() == "nan" else f"{cell!r}, not a time" if cell else "empty (NaN)"
            raise BadFile(f"line {sheet.lines[index]}: time_us is {what}; restore it, or delete the row")


def _require_kernels(values: dict[str, list[Any]], sheet: Sheet) -> None:
    """An inspection without its figures would pass every comparison."""
    for index, target in enumerate(values.get("target", ())):
        passed = "status" not in values or values["status"][index] == "pass"
        if target and passed and not ("kernels" in values and values["kernels"][index]):
            raise BadFile(f"line {sheet.lines[index]}: kernels is empty; restore it, or delete the row")


def _parse_numbers(sheet: Sheet, name: str, number: Parser) -> list[Any]:
    if number is parse_plain and name in (*ROUNDS_OF, *RATE_COLUMNS):
        with suppress(ValueError):  # the bulk of a large file: read with no care for each cell, and checked at once
            figures = [float(cell) if cell else None for cell in sheet.columns[name]]
            least = _SHORTEST_US if name in ROUNDS_OF else 0
            if _in_range(np.array([figure for figure in figures if figure is not None]), least):
                return figures
    checks = ((ROUNDS_OF, _time), (RATE_COLUMNS, _rate), (INTEGER_COLUMNS, _integer))
    check = next((check for names, check in checks if name in names), float)
    blank = getattr(_BLANK_ROW, name)
    return _parse_column(sheet, name, lambda cell: blank if (figure := number(cell)) is None else check(figure))


def _parse_rounds(sheet: Sheet, name: str) -> Floats:
    cells = sheet.columns[name]
    sizes = np.array([cell.count(" ") + 1 if cell else 0 for cell in cells])
    if sizes.max() <= MAX_ROUNDS:
        with suppress(ValueError):  # likewise, as one column with a round in each line
            text = io.BytesIO(" ".join(cells).encode())
            found = pd.read_csv(text, lineterminator=" ", header=None, dtype=float).to_numpy()
            if found.shape == (sizes.sum(), 1) and _in_range(found, _SHORTEST_US):
                return padded(found[:, 0], sizes)
    return rounds_matrix(_parse_column(sheet, name, _rounds))


def _in_range(figures: Floats, least: float) -> bool:
    return bool(((figures >= least) & (figures <= _LONGEST_US)).all())


def _parse_column(sheet: Sheet, name: str, parse: Callable[[str], object]) -> list[Any]:
    cells = sheet.columns[name]
    values: dict[str, object] = dict.fromkeys(cells)  # most columns describe the run, and repeat one value
    for cell in values:
        try:
            values[cell] = parse(cell)
        except ValueError as problem:
            shown = f" {one_line(cell, 40)!r}" if cell.strip() else ""
            raise BadFile(f"line {sheet.lines[cells.index(cell)]}: {name}{shown} {problem}") from None
    return list(map(values.__getitem__, cells))


def _text(cell: str) -> str:
    return one_line(cell.strip().removeprefix(TEXT_MARK))


def _name(cell: str) -> str:
    if not (name := _text(cell)):
        raise ValueError("is empty")
    return unicodedata.normalize("NFC", name)


def _status(cell: str) -> str:
    status = cell.strip().lower()
    if status not in get_args(Status):
        raise ValueError(f"is not one of {', '.join(get_args(Status))}")
    return status


def _text_or_blank(cell: str) -> str:
    """For a column that is often empty, where pandas or R would have written NaN or NA."""
    return "" if cell.strip().lower() in BLANKS else _text(cell)


def _kernels(cell: str) -> str:
    parse_kernels(text := _text_or_blank(cell))
    return text


def _index(cell: str) -> tuple[int, ...] | None:
    if not (text := _text_or_blank(cell)):
        return None
    if not re.fullmatch(r"\[[0-9, ]{0,600}\]", text):
        raise ValueError("is not an index such as [31, 33]")
    return tuple(map(int, re.findall("[0-9]+", text)))


def _integer(number: float) -> int:
    if not 0 <= number < 2**63:
        raise ValueError("is out of range")
    return round(number)


def _rate(number: float) -> float:
    if not 0 <= number < math.inf:
        raise ValueError("is out of range")
    return number


def _time(time: float) -> float:
    if not _SHORTEST_US <= time <= _LONGEST_US:
        kind = "negative" if time < 0 else "zero" if time == 0 else "NaN" if math.isnan(time) else "out of range"
        raise ValueError(f"is {kind}, which no time can be")
    return time


def _rounds(cell: str) -> Times:
    words = cell.replace(",", ".").split()  # never grouped: to a spreadsheet the cell is text
    if len(words) > MAX_ROUNDS:
        raise ValueError(f"has more than {MAX_ROUNDS} rounds, which is the limit")
    if len(words) <= 1 and cell.strip().lower() in BLANKS:
        return ()
    try:
        rounds = tuple(map(float, words))
    except ValueError:
        raise ValueError("is not a list of numbers separated by spaces") from None
    try:
        return tuple(map(_time, rounds))
    except ValueError as problem:
        raise ValueError(f"has a round that {problem}") from None
