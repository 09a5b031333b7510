"""Reads a result file into rows, or names what is wrong with it."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from operator import attrgetter
from pathlib import Path

import numpy as np

from ..model.errors import UsageError
from ..model.job import Key
from ..model.text import count, one_line
from .arrays import medians, unpad_rounds
from .parsing import ParsedSheet, parse_sheet
from .schema import COLUMNS, COLUMNS_BY_NAME, DEFAULTS, NUMBER_COLUMNS, ROUNDS_OF, Row, with_rates
from .sheet import BadFile, NoRows, read_sheet

# A spreadsheet may save a time as it showed it. These allow for three significant digits, or for one decimal place.
_MAX_ROUNDING_SHARE = 0.005
_MAX_ROUNDING_US = 0.051


@dataclass(frozen=True)
class Results:
    """The rows of one run, with the name to show for it and any warnings from reading its file."""

    name: str
    rows: Sequence[Row]
    warnings: Sequence[str] = ()

    @property
    def is_cut_short(self) -> bool:
        """Whether there are fewer rows than the run planned."""
        return len(self.rows) < _planned(self.rows)


def load_results(file: str | Path, *, may_lack_rows: bool = False, size: int | None = None) -> Results:
    """Reads a result file, or only its first `size` bytes. Raises UsageError if it is unreadable."""
    results = _load(file, COLUMNS, may_lack_rows, size)
    return replace(results, rows=[with_rates(row) if _has_stale_rates(row) else row for row in results.rows])


def _has_stale_rates(row: Row) -> bool:
    """Whether a timed row was edited or made by hand, so that its speedup and bandwidth must be computed again."""
    return bool(row.time_us) and not (row.rounds_us and row.ref_rounds_us and row.speedup)


def load_to_compare(file: str) -> Results:
    """Reads only the columns of a result file that `kbench compare` needs, which is faster than `load_results`."""
    return _load(file, [name for name, column in COLUMNS_BY_NAME.items() if column.compared])


def _load(file: str | Path, wanted: Collection[str], may_lack_rows: bool = False, size: int | None = None) -> Results:
    name = one_line(str(file))
    path = Path(os.path.expanduser(file))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    try:
        # Any numeric column may settle the decimal mark, and every command must read a file alike.
        parsed = parse_sheet(read_sheet(path, {*wanted, *NUMBER_COLUMNS}, size), wanted)
        rows, warnings = _make_rows(parsed)
    except BadFile as problem:
        if may_lack_rows and isinstance(problem, NoRows):
            return Results(name, [])
        raise UsageError(f"cannot read {name or repr(name)}: {problem}") from None
    if len(rows) < (planned := _planned(rows)):
        warnings.append(f"it has {len(rows):,} of the {planned:,} rows that its run planned.")
    return Results(name, rows, [f"{name}: {warning}" for warning in warnings])


def _planned(rows: Sequence[Row]) -> int:
    return max(map(attrgetter("planned"), rows), default=0)


def _make_rows(parsed: ParsedSheet) -> tuple[list[Row], list[str]]:
    """Returns the rows of a parsed file, and warnings about edited times and duplicate rows."""
    warnings: list[str] = []
    for name in ROUNDS_OF:
        if indices := _drop_stale_rounds(parsed, name):
            where = _describe_lines([parsed.lines[index] for index in indices])
            warnings.append(
                f"{name} does not agree with {ROUNDS_OF[name]} in {where}. "
                f"It is taken as edited, and those rounds are ignored."
            )
    values = parsed.values | {name: unpad_rounds(matrix) for name, matrix in parsed.rounds.items()}
    rows = list(map(Row, *(values.get(name) or repeat(DEFAULTS[name]) for name in COLUMNS)))
    for index, row in enumerate(rows):
        if row.status != "pass" and row.time_us:  # a wrong kernel gets no time
            rows[index] = replace(row, time_us=None, kernel_us=None, host_us=None, speedup=None)

    if duplicates := _find_duplicates(rows, parsed.lines):
        where = _describe_lines([parsed.lines[index] for index in sorted(duplicates)])
        warnings.append(f"ignored an exact duplicate of an earlier row in {where}.")
        rows = [row for index, row in enumerate(rows) if index not in duplicates]
    return rows, warnings


def _find_duplicates(rows: Sequence[Row], lines: Sequence[int]) -> set[int]:
    """Returns the indices of exact copies of earlier rows. Raises BadFile if two different rows have one key."""
    first_with_key: dict[Key, int] = {}
    duplicates = set()
    for index, row in enumerate(rows):
        if (first := first_with_key.setdefault(row.key, index)) != index:
            if rows[first] != row:
                both = f"lines {lines[first]} and {lines[index]}"
                raise BadFile(f"{both} are duplicate rows that disagree ({one_line(' '.join(row.key), 200)}); keep one")
            duplicates.add(index)
    return duplicates


def _drop_stale_rounds(parsed: ParsedSheet, name: str) -> list[int]:
    """Clears the rounds of each row whose time in column `name` is not their median. Returns those rows' indices."""
    if name not in parsed.values or ROUNDS_OF[name] not in parsed.rounds:
        return []
    rounds = parsed.rounds[ROUNDS_OF[name]]
    times, middles = np.array(parsed.values[name], dtype=float), medians(rounds)
    agrees = np.abs(times - middles) <= np.maximum(_MAX_ROUNDING_US, _MAX_ROUNDING_SHARE * middles)
    stale: list[int] = np.flatnonzero(~agrees & ~np.isnan(middles)).tolist()
    for index in stale:
        time, middle = times[index], middles[index]
        if any(math.isclose(time, middle * 10**places, rel_tol=1e-5) for places in (3, 4, 5)):
            raise BadFile(
                f"line {parsed.lines[index]}: {name} is {time:g}, but its rounds say {middle:g}. The decimal point "
                f"was lost, as when a spreadsheet takes it for a thousands separator; use the original file"
            )
    rounds[stale] = np.nan
    return stale


def _describe_lines(lines: Sequence[int]) -> str:
    shown = ", ".join(map(str, lines[:3])) + (", ..." if len(lines) > 3 else "")
    return f"{count(len(lines), 'row')} (line {shown})"
