"""Reads a result file into rows, or names what is wrong with it."""

import math
import os
from collections import deque
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from itertools import repeat
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..errors import UsageError
from ..text import count, one_line
from .arrays import medians, rounds_of
from .columns import Columns, parse_columns
from .schema import COLUMNS, RATE_COLUMNS, ROUNDS_OF, TEXT_COLUMNS, Key, Row, with_rates
from .sheet import BadFile, NoRows, read_sheet

if TYPE_CHECKING:
    import pandas as pd

# A time may differ this much from the median of its rounds, as when a spreadsheet saved what it showed.
_ROUNDING_SHARE, _ROUNDING_US = 0.005, 0.051
_WORTH_A_PROCESS_BYTES = 8 * 2**20
_ROWS_IN_CACHE = 500
_PROVENANCE = ("kbench", "commit", "started", "planned_in_all", "settings", "code")
_COMPARED = {*COLUMNS} - {*RATE_COLUMNS, *_PROVENANCE, "bytes", "flops", "max_error"}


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
    results = _make_results(file, partial(_read_columns, file, COLUMNS, size), may_lack_rows)
    return replace(results, rows=[with_rates(row) if _has_stale_rates(row) else row for row in results.rows])


def _has_stale_rates(row: Row) -> bool:
    """As in a row that was edited, or made by hand."""
    return bool(row.time_us) and not (row.rounds_us and row.ref_rounds_us and row.speedup)


def read_results(path: Path) -> "pd.DataFrame":
    """As a table: text stays text, a missing number is NaN, and each list of rounds is a tuple."""
    import pandas as pd  # too slow to import for a comparison

    table = pd.DataFrame(map(asdict, load_results(path).rows))
    for column in table:
        if column in ROUNDS_OF.values():
            table[column] = table[column].map(tuple)
        elif column not in TEXT_COLUMNS:
            table[column] = pd.to_numeric(table[column])
    return table


def load_to_compare(first: str, second: str) -> tuple[Results, Results]:
    """Without the columns that no verdict needs. A large first file is parsed by another process meanwhile."""
    read_first, read_second = (partial(_read_columns, file, _COMPARED) for file in (first, second))
    if not (os.path.isfile(first) and os.path.getsize(first) > _WORTH_A_PROCESS_BYTES):  # noqa: PTH113, PTH202
        return _make_results(first, read_first), _make_results(second, read_second)

    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(1, get_context("fork")) as helper:
        columns = helper.submit(read_first)
        later = _make_results(second, read_second)
        return _make_results(first, columns.result), later


def _read_columns(file: str | Path, wanted: Container[str], size: int | None = None) -> Columns:
    path = Path(os.path.expanduser(file))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    return parse_columns(read_sheet(path, wanted, size))


def _make_results(file: str | Path, get_columns: Callable[[], Columns], may_lack_rows: bool = False) -> Results:
    name = one_line(str(file))
    try:
        rows, warnings = _make_rows(get_columns())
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
    rows = _assemble({**columns.values, **{name: rounds_of(matrix) for name, matrix in columns.rounds.items()}})
    for index, row in enumerate(rows):
        if row.status != "pass" and row.time_us:
            rows[index] = replace(row, time_us=None, host_us=None, speedup=None)  # a wrong kernel gets no time

    repeats = _find_repeats(rows, columns.lines)
    if repeats:
        where = _rows_at([columns.lines[index] for index in sorted(repeats)])
        warnings.append(f"ignored an exact duplicate of an earlier row in {where}.")
        rows = [row for index, row in enumerate(rows) if index not in repeats]
    return rows, warnings


def _assemble(values: Mapping[str, Sequence[object]]) -> list[Row]:
    """Fills the rows' slots a column at a time, which is ten times as fast as calling Row for each."""
    rows = [object.__new__(Row) for _ in values["op"]]
    for start in range(0, len(rows), _ROWS_IN_CACHE):
        part = slice(start, start + _ROWS_IN_CACHE)
        for column in fields(Row):
            cells = values[column.name][part] if column.name in values else repeat(column.default)
            deque(map(getattr(Row, column.name).__set__, rows[part], cells), maxlen=0)
    return rows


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
