"""Reads a result file into rows, or names what is wrong with it."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from statistics import median
from typing import Any, get_args

from ..errors import UsageError
from ..text import count, one_line
from .numbers import BLANKS, number_parser
from .schema import (
    FORMAT,
    INTEGER_COLUMNS,
    KEY_COLUMNS,
    MAX_ROUNDS,
    ROUND_COLUMNS,
    ROUNDS_OF,
    TEXT_COLUMNS,
    TEXT_MARK,
    Key,
    Rounds,
    Row,
    Status,
    with_rates,
)
from .sheet import BadFile, Sheet, read_sheet

# A time may differ this much from the median of its rounds, as when a spreadsheet saved what it showed.
_ROUNDING_SHARE, _ROUNDING_US = 0.005, 0.051
_SHORTEST_US, _LONGEST_US = 1e-6, 1e12

Columns = dict[str, list[Any]]


@dataclass(frozen=True)
class Results:
    name: str
    rows: Sequence[Row]
    warnings: Sequence[str] = ()

    @property
    def is_cut_short(self) -> bool:
        return len(self.rows) < _planned(self.rows)


def read_results(file: str | Path) -> Results:
    name = one_line(str(file))
    try:
        sheet = read_sheet(Path(os.path.expanduser(file)))  # noqa: PTH111 - Path.expanduser raises on an unknown user
        columns = _parse_columns(sheet)
        _require_times(columns, sheet)
        rows, warnings = _make_rows(columns, sheet.lines)
    except BadFile as problem:
        raise UsageError(f"cannot read {name or repr(name)}: {problem}") from None
    if len(rows) < (planned := _planned(rows)):
        warnings.append(f"it has {len(rows):,} of the {planned:,} rows that its run planned.")
    return Results(name, rows, [f"{name}: {warning}" for warning in warnings])


def _planned(rows: Sequence[Row]) -> int:
    return max((row.planned for row in rows), default=0)


def _parse_columns(sheet: Sheet) -> Columns:
    if not sheet.lines:
        raise BadFile("it has a header and no rows")
    if "format" in sheet.columns:  # first, since a newer format may spell anything else differently
        number = number_parser(sheet.columns["format"], sheet.delimiter)
        newest = max(each or FORMAT for each in _parse_column(sheet, "format", number))
        if newest > FORMAT:
            raise BadFile(f"it has format {newest:g}, and this kbench reads up to {FORMAT}; upgrade kbench")
    if "time_us" not in sheet.columns:
        raise BadFile("it is not a result file: it has no column time_us")

    numeric = [name for name in sheet.columns if name not in (*TEXT_COLUMNS, *ROUND_COLUMNS)]
    number = number_parser(chain.from_iterable(sheet.columns[name] for name in numeric), sheet.delimiter)
    parsers: dict[str, Callable[[str], object]] = {
        **dict.fromkeys(numeric, number),
        **dict.fromkeys(TEXT_COLUMNS, _text),
        **dict.fromkeys(KEY_COLUMNS, _name),
        **dict.fromkeys(ROUND_COLUMNS, _rounds),
        **dict.fromkeys(INTEGER_COLUMNS, lambda cell: _integer(number(cell))),
        **dict.fromkeys(ROUNDS_OF, lambda cell: None if (time := number(cell)) is None else _time(time)),
        **dict.fromkeys(("seed", "planned"), lambda cell: _integer(number(cell)) or 0),
        "format": lambda cell: FORMAT,
        "status": _status,
    }
    return {name: _parse_column(sheet, name, parsers[name]) for name in sheet.columns}


def _parse_column(sheet: Sheet, name: str, parse: Callable[[str], object]) -> list[Any]:
    cells = sheet.columns[name]
    values: dict[str, object] = dict.fromkeys(cells)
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
    return name


def _status(cell: str) -> str:
    status = cell.strip().lower()
    if status not in get_args(Status):
        raise ValueError(f"is not one of {', '.join(get_args(Status))}")
    return status


def _integer(number: float | None) -> int | None:
    if number is not None and not 0 <= number < 2**63:
        raise ValueError("is out of range")
    return None if number is None else round(number)


def _time(time: float) -> float:
    if not _SHORTEST_US <= time <= _LONGEST_US:
        kind = "negative" if time < 0 else "zero" if time == 0 else "NaN" if math.isnan(time) else "out of range"
        raise ValueError(f"is {kind}, which no time can be")
    return time


def _rounds(cell: str) -> Rounds:
    words = cell.replace(",", ".").split()  # never grouped: to a spreadsheet the cell is text
    if len(words) > MAX_ROUNDS:
        raise ValueError(f"has more than {MAX_ROUNDS} rounds, which is the limit")
    if len(words) <= 1 and cell.strip().lower() in BLANKS:
        return ()
    try:
        rounds = tuple(map(float, words))
    except ValueError:
        raise ValueError("is not a list of numbers separated by spaces") from None
    if not (min(rounds) >= _SHORTEST_US and sum(rounds) <= _LONGEST_US):
        for time in rounds:
            try:
                _time(time)
            except ValueError as problem:
                raise ValueError(f"has a round that {problem}") from None
    return rounds


def _require_times(columns: Columns, sheet: Sheet) -> None:
    """A passing row may lack a time, but only if the rest of the file agrees that it was not timed."""
    for index, time in enumerate(columns["time_us"]):
        if time is not None or ("status" in columns and columns["status"][index] != "pass"):
            continue
        cell = sheet.columns["time_us"][index].strip()
        signs_of_timing = [columns[name][index] for name in ("rounds_us", "ref_us") if name in columns]
        if any(signs_of_timing) or not (signs_of_timing or ("status" in columns and not cell)):
            what = "NaN" if cell.lower() == "nan" else f"{cell!r}, not a time" if cell else "empty (NaN)"
            raise BadFile(f"line {sheet.lines[index]}: time_us is {what}; restore it, or delete the row")


def _make_rows(columns: Columns, lines: Sequence[int]) -> tuple[list[Row], list[str]]:
    warnings: list[str] = []
    edited: set[int] = set()
    for name in ROUNDS_OF:
        if indices := _drop_stale_rounds(columns, name, lines):
            edited.update(indices)
            warnings.append(
                f"{name} does not agree with {ROUNDS_OF[name]} in {_rows_at([lines[index] for index in indices])}. "
                f"It is taken as edited, and those rounds are ignored."
            )
    defaults = {"dtype": "", "shape": "", "layout": "", "status": "pass"}
    absent: dict[str, Any] = {name: value for name, value in defaults.items() if name not in columns}

    found: dict[Key, tuple[int, Row]] = {}
    repeats = []
    for index, (line, values) in enumerate(zip(lines, zip(*columns.values(), strict=True), strict=True)):
        row = Row(**dict(zip(columns, values, strict=True)), **absent)
        if row.status != "pass" and row.time_us:
            row = replace(row, time_us=None, host_us=None, speedup=None)  # a wrong kernel gets no time
        elif row.time_us and (index in edited or row.speedup is None):
            row = with_rates(row)
        first_line, first = found.setdefault(row.key, (line, row))
        if first_line != line:
            if first != row:
                raise BadFile(f"lines {first_line} and {line} are duplicate rows that disagree: {' '.join(row.key)}")
            repeats.append(line)
    if repeats:
        warnings.append(f"ignored an exact duplicate of an earlier row in {_rows_at(repeats)}.")
    return [row for _, row in found.values()], warnings


def _drop_stale_rounds(columns: Columns, name: str, lines: Sequence[int]) -> list[int]:
    """Returns the rows where a time is no longer the median of its rounds."""
    if name not in columns or ROUNDS_OF[name] not in columns:
        return []
    stale, all_rounds = [], columns[ROUNDS_OF[name]]
    for index, (time, rounds) in enumerate(zip(columns[name], all_rounds, strict=True)):
        if not rounds:
            continue
        middle = median(rounds)
        if time is None or abs(time - middle) > max(_ROUNDING_US, _ROUNDING_SHARE * middle):
            if time and any(math.isclose(time, middle * 10**places, rel_tol=1e-5) for places in (3, 4, 5)):
                raise BadFile(
                    f"line {lines[index]}: {name} is {time:g}, but its rounds say {middle:g}. The decimal point "
                    f"was lost, as when a spreadsheet takes it for a thousands separator; use the original file"
                )
            all_rounds[index] = ()
            stale.append(index)
    return stale


def _rows_at(lines: Sequence[int]) -> str:
    shown = ", ".join(map(str, lines[:3])) + (", ..." if len(lines) > 3 else "")
    return f"{count(len(lines), 'row')} (line {shown})"
