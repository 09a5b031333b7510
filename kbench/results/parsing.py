"""Parses a sheet's text into values, column by column, and names the first cell that is invalid."""

import io
import math
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..model.text import one_line
from .arrays import Floats, pad_rounds, rounds_matrix
from .cells import INTEGER, MAX_ROUNDS, MAX_TIME_US, MIN_TIME_US, ROUNDS, CellType
from .numbers import find_decimal_marks, parse_number
from .schema import COLUMNS_BY_NAME, DEFAULTS, FORMAT, KEY_COLUMNS, NUMBER_COLUMNS
from .sheet import BadFile, Sheet, missing_columns


class ParsedSheet(NamedTuple):
    """The values of a result file, by column."""

    values: dict[str, list[Any]]
    rounds: dict[str, Floats]  # each column of rounds, as a matrix padded with NaN
    lines: list[int]  # for each row, the line of the file on which it ends


def parse_sheet(sheet: Sheet, wanted: Container[str]) -> ParsedSheet:
    """Parses the `wanted` columns of a sheet, or raises BadFile with the line and the text of an invalid cell."""
    numeric = {name: cells for name, cells in sheet.columns.items() if name in NUMBER_COLUMNS}
    decimal_marks = find_decimal_marks(numeric, sheet.delimiter)
    if "format" in sheet.columns:  # first, since a newer format may spell anything else differently
        newest = max(_parse_numbers(sheet, "format", decimal_marks["format"]))
        if newest > FORMAT:
            raise BadFile(f"it has format {newest:g}, and this kbench reads up to {FORMAT}; upgrade kbench")
    if absent := [name for name in (*KEY_COLUMNS, "time_us") if name not in sheet.columns]:
        raise missing_columns(absent)

    parsed = ParsedSheet({}, {}, sheet.lines)
    for name in sheet.columns:
        if name not in wanted or name == "format":
            continue
        cell_type = COLUMNS_BY_NAME[name].cell_type
        if cell_type is ROUNDS:
            parsed.rounds[name] = _parse_rounds(sheet, name)
        elif cell_type.is_number:
            parsed.values[name] = _parse_numbers(sheet, name, decimal_marks[name])
        else:
            parsed.values[name] = _parse_cells(sheet, name, cell_type.parse)
    _require_times(parsed, sheet)
    _require_kernels(parsed)
    return parsed


def _parse_cells(sheet: Sheet, name: str, parse: Callable[[str], object]) -> list[Any]:
    """Applies `parse` to each distinct cell of a column, and turns its ValueError into a BadFile with the line."""
    cells = sheet.columns[name]
    values: dict[str, object] = dict.fromkeys(cells)  # most columns describe the run, and repeat one value
    for cell in values:
        try:
            values[cell] = parse(cell)
        except ValueError as problem:
            shown = f" {one_line(cell, 40)!r}" if cell.strip() else ""
            raise BadFile(f"line {sheet.lines[cells.index(cell)]}: {name}{shown} {problem}") from None
    return list(map(values.__getitem__, cells))


def _parse_numbers(sheet: Sheet, name: str, decimal_mark: str | None) -> list[Any]:
    cell_type = COLUMNS_BY_NAME[name].cell_type

    def parse(cell: str) -> object:
        number = parse_number(cell, decimal_mark)
        return DEFAULTS[name] if number is None else cell_type.parse(number)

    if cell_type is not INTEGER and (floats := _parse_plain_floats(sheet.columns[name], cell_type, decimal_mark)):
        return floats
    return _parse_cells(sheet, name, parse)


def _parse_plain_floats(
    cells: Sequence[str], cell_type: CellType, decimal_mark: str | None
) -> list[float | None] | None:
    """Parses a column of floats in bulk, or returns None if any cell needs `parse_number` or is invalid."""
    if decimal_mark == "," and "." not in "".join(cells):
        cells = [cell.replace(",", ".") for cell in cells]
    elif decimal_mark != ".":
        return None
    try:
        floats = [float(cell) if cell else None for cell in cells]
        present = np.array([each for each in floats if each is not None])
        if present.size:  # the valid values of a type are one range
            cell_type.parse(present.min())
            cell_type.parse(present.max())
    except ValueError:
        return None
    return None if np.isnan(present).any() else floats


def _parse_rounds(sheet: Sheet, name: str) -> Floats:
    matrix = _parse_plain_rounds(sheet.columns[name])
    return rounds_matrix(_parse_cells(sheet, name, ROUNDS.parse)) if matrix is None else matrix


def _parse_plain_rounds(cells: Sequence[str]) -> Floats | None:
    """Parses a column of rounds in bulk, or returns None if any cell is not as kbench writes it."""
    sizes = np.array([cell.count(" ") + 1 if cell else 0 for cell in cells])
    if sizes.max() > MAX_ROUNDS:
        return None
    try:
        text = io.BytesIO(" ".join(cells).encode())
        times = pd.read_csv(text, lineterminator=" ", header=None, dtype=float).to_numpy()
    except ValueError:
        return None
    if times.shape != (sizes.sum(), 1) or not ((times >= MIN_TIME_US) & (times <= MAX_TIME_US)).all():
        return None
    return pad_rounds(times[:, 0], sizes)


def _require_times(parsed: ParsedSheet, sheet: Sheet) -> None:
    """Raises BadFile if a passing row has no time, unless the rest of the row shows that it was not timed."""
    values, rounds = parsed.values, parsed.rounds
    for index, time in enumerate(values["time_us"]):
        if time is not None or not _has_passed(parsed, index):
            continue
        cell = sheet.columns["time_us"][index].strip()
        signs_of_timing = []
        if "ref_us" in values:
            signs_of_timing.append(values["ref_us"][index] is not None)
        if "rounds_us" in rounds:
            signs_of_timing.append(not math.isnan(rounds["rounds_us"][index, 0]))
        is_untimed = not any(signs_of_timing) if signs_of_timing else "status" in values and not cell
        if not is_untimed:
            problem = _describe_missing_time(cell)
            raise BadFile(f"line {parsed.lines[index]}: time_us is {problem}; restore it, or delete the row")


def _describe_missing_time(cell: str) -> str:
    if not cell:
        return "empty (NaN)"
    return "NaN" if cell.lower() == "nan" else f"{cell!r}, not a time"


def _require_kernels(parsed: ParsedSheet) -> None:
    """Raises BadFile if a passing row of an inspection lists no kernels, since it would pass every comparison."""
    kernels = parsed.values.get("kernels")
    for index, target in enumerate(parsed.values.get("target", ())):
        if target and _has_passed(parsed, index) and not (kernels and kernels[index]):
            raise BadFile(f"line {parsed.lines[index]}: kernels is empty; restore it, or delete the row")


def _has_passed(parsed: ParsedSheet, index: int) -> bool:
    return "status" not in parsed.values or parsed.values["status"][index] == "pass"
