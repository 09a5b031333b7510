"""Reads a result file into rows, or names what is wrong with it."""

import math
import os
from collections.abc import Container, Sequence
from dataclasses import dataclass, fields, replace
from itertools import repeat
from operator import attrgetter
from pathlib import Path

import numpy as np

from ..model.errors import UsageError
from ..model.job import Key
from ..model.text import count, one_line
from .arrays import medians, rounds_of
from .columns import Columns, parse_columns
from .schema import COLUMNS, RATE_COLUMNS, ROUNDS_OF, Row, with_rates
from .sheet import BadFile, NoRows, read_sheet

# A time may differ this much from the median of its rounds, as when a spreadsheet saved what it showed.
_ROUNDING_SHARE, _ROUNDING_US = 0.005, 0.051
_PROVENANCE = ("kbench", "commit", "started", "planned_in_all", "settings", "code", "loaded")
_COMPARED = {*COLUMNS} - {*RATE_COLUMNS, *_PROVENANCE, "bytes", "flops", "bound", "max_error", "margin"}


@dataclass(frozen=True)
class Results:
    name: str
    rows: Sequence[Row]
    warnings: Sequence[str] = ()

    @property
    def is_cut_short(self) -> bool:
        return len(self.rows) < _planned(self.rows)


def load_results(file: str | Path, *, may_lack_rows: bool = False, size: int | None = None) -> Results:
    """With `size`, only that many bytes count."""
    results = _load(file, COLUMNS, may_lack_rows, size)
    return replace(results, rows=[with_rates(row) if _has_stale_rates(row) else row for row in results.rows])


def _has_stale_rates(row: Row) -> bool:
    """As in a row that was edited, or made by hand."""
    return bool(row.time_us) and not (row.rounds_us and row.ref_rounds_us and row.speedup)


def load_to_compare(file: str) -> Results:
    """Without the columns that no verdict needs."""
    return _load(file, _COMPARED)


def _load(file: str | Path, wanted: Container[str], may_lack_rows: bool = False, size: int | None = None) -> Results:
    name, path = one_line(str(file)), Path(os.path.expanduser(file))  # noqa: PTH111 - Path's raises on an unknown user
    try:
        rows, warnings = _make_rows(parse_columns(read_sheet(path, wanted, size)))
    except BadFile as problem:
        if may_lack_rows and isinstance(problem, NoRows):
            return Results(name, [])
        raise UsageError(f"cannot read {name or repr(name)}: {problem}") from None
    if len(rows) < (planned := _planned(rows)):
        warnings.append(f"it has {len(rows):,} of the {planned:,} rows that its run planned.")
    return Results(name, rows, [f"{name}: {warning}" for warning in warnings])


def _planned(rows: Sequence[Row]) -> int:
    return max(map(attrgetter("planned"), rows), default=0)


def _make_rows(columns: Columns) -> tuple[list[Row], list[str]]:
    warnings: list[str] = []
    for name in ROUNDS_OF:
        if indices := _drop_stale_rounds(columns, name):
            where = _rows_at([columns.lines[index] for index in indices])
            warnings.append(
                f"{name} does not agree with {ROUNDS_OF[name]} in {where}. "
                f"It is taken as edited, and those rounds are ignored."
            )
    values = {**columns.values, **{name: rounds_of(matrix) for name, matrix in columns.rounds.items()}}
    rows = list(map(Row, *(values.get(column.name) or repeat(column.default) for column in fields(Row))))
    for index, row in enumerate(rows):
        if row.status != "pass" and row.time_us:
            rows[index] = replace(
                row, time_us=None, kernel_us=None, host_us=None, speedup=None
            )  # a wrong kernel gets no time

    repeats = _find_repeats(rows, columns.lines)
    if repeats:
        where = _rows_at([columns.lines[index] for index in sorted(repeats)])
        warnings.append(f"ignored an exact duplicate of an earlier row in {where}.")
        rows = [row for index, row in enumerate(rows) if index not in repeats]
    return rows, warnings


def _find_repeats(rows: Sequence[Row], lines: Sequence[int]) -> set[int]:
    found: dict[Key, int] = {}
    repeats = set()
    for index, row in enumerate(rows):
        if (first := found.setdefault(row.key, index)) != index:
            if rows[first] != row:
                both = f"lines {lines[first]} and {lines[index]}"
                raise BadFile(f"{both} are duplicate rows that disagree ({one_line(' '.join(row.key), 200)}); keep one")
            repeats.add(index)
    return repeats


def _drop_stale_rounds(columns: Columns, name: str) -> list[int]:
    """Returns the rows where a time is no longer the median of its rounds."""
    if name not in columns.values or ROUNDS_OF[name] not in columns.rounds:
        return []
    rounds = columns.rounds[ROUNDS_OF[name]]
    times, middles = np.array(columns.values[name], dtype=float), medians(rounds)
    agrees = np.abs(times - middles) <= np.maximum(_ROUNDING_US, _ROUNDING_SHARE * middles)
    stale: list[int] = np.flatnonzero(~agrees & ~np.isnan(middles)).tolist()
    for index in stale:
        time, middle = times[index], middles[index]
        if any(math.isclose(time, middle * 10**places, rel_tol=1e-5) for places in (3, 4, 5)):
            raise BadFile(
                f"line {columns.lines[index]}: {name} is {time:g}, but its rounds say {middle:g}. The decimal point "
                f"was lost, as when a spreadsheet takes it for a thousands separator; use the original file"
            )
    rounds[stale] = np.nan
    return stale


def _rows_at(lines: Sequence[int]) -> str:
    shown = ", ".join(map(str, lines[:3])) + (", ..." if len(lines) > 3 else "")
    return f"{count(len(lines), 'row')} (line {shown})"
