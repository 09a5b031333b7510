"""The types of cell in a result file. Each knows how its values are written, parsed and validated."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, get_args

from ..model.outcome import Status
from ..model.text import one_line
from .kernels import parse_kernels
from .numbers import MISSING_VALUES

# A limit on files that are read. It is well above what a run writes, and bounds the matrix of all rows' rounds.
MAX_ROUNDS = 100
# A picosecond and eleven days: no real time is outside these, and no ratio of two times within them overflows.
MIN_TIME_US, MAX_TIME_US = 1e-6, 1e12

# A spreadsheet evaluates a cell that starts like a formula, so such text is written behind an apostrophe.
_TEXT_MARK = "'"
_NEEDS_TEXT_MARK = ("=", "+", "-", "@", _TEXT_MARK)

Times = Sequence[float]  # in microseconds, one for each round


@dataclass(frozen=True)
class CellType:
    """How the values of a column are stored in a result file."""

    empty: Any  # the value of a cell with nothing in it
    write: Callable[[Any], str]  # is never given None
    # Returns the value, or raises ValueError with words that can follow the cell's text, such as "is empty".
    # It is given the cell's text, or for a number the float that `numbers.py` made of that.
    parse: Callable[[Any], Any]
    is_number: bool = False
    export: Callable[[Any], Any] = lambda value: value  # returns the value as a DataFrame or JSON holds it


def _write_text(value: str) -> str:
    text = one_line(value)
    return _TEXT_MARK + text if text.startswith(_NEEDS_TEXT_MARK) else text


def _parse_text(cell: str) -> str:
    return one_line(cell.strip().removeprefix(_TEXT_MARK))


def _parse_optional_text(cell: str) -> str:
    """Parses text from a column that is often empty, where pandas or R would have written NaN or NA."""
    return "" if cell.strip().lower() in MISSING_VALUES else _parse_text(cell)


def _parse_name(cell: str) -> str:
    if not (name := _parse_text(cell)):
        raise ValueError("is empty")
    return unicodedata.normalize("NFC", name)


def _parse_status(cell: str) -> str:
    status = cell.strip().lower()
    if status not in get_args(Status):
        raise ValueError(f"is not one of {', '.join(get_args(Status))}")
    return status


def _parse_timestamp(cell: str) -> str:
    """Returns an ISO 8601 time that has a zone in UTC, so that runs sort by it. Other text is returned as it is."""
    text = _parse_text(cell)
    try:
        moment = datetime.strptime(text.replace(" ", "T"), "%Y-%m-%dT%H:%M:%S%z").astimezone(timezone.utc)
    except (ValueError, OverflowError):
        return text
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def _parse_kernels(cell: str) -> str:
    text = _parse_optional_text(cell)
    parse_kernels(text)  # only to validate it
    return text


def _parse_index(cell: str) -> tuple[int, ...] | None:
    if not (text := _parse_optional_text(cell)):
        return None
    if not re.fullmatch(r"\[[0-9, ]{0,600}\]", text):
        raise ValueError("is not an index such as [31, 33]")
    return tuple(map(int, re.findall("[0-9]+", text)))


def _write_number(value: float) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _round_as_written(value: float | None) -> float | None:
    return float(_write_number(value)) if isinstance(value, float) else value


def _check_integer(number: float) -> int:
    if not 0 <= number < 2**63:
        raise ValueError("is out of range")
    return round(number)


def _check_rate(number: float) -> float:
    if not 0 <= number < math.inf:
        raise ValueError("is out of range")
    return number


def _check_time(time_us: float) -> float:
    if MIN_TIME_US <= time_us <= MAX_TIME_US:
        return time_us
    if math.isnan(time_us):
        problem = "NaN"
    elif time_us < 0:
        problem = "negative"
    elif time_us == 0:
        problem = "zero"
    else:
        problem = "out of range"
    raise ValueError(f"is {problem}, which no time can be")


def _parse_rounds(cell: str) -> Times:
    if cell.strip().lower() in MISSING_VALUES:
        return ()
    words = cell.replace(",", ".").split()  # a spreadsheet takes the cell for text, so it adds no thousands separator
    if len(words) > MAX_ROUNDS:
        raise ValueError(f"has more than {MAX_ROUNDS} rounds, which is the limit")
    try:
        rounds = tuple(map(float, words))
    except ValueError:
        raise ValueError("is not a list of numbers separated by spaces") from None
    try:
        return tuple(map(_check_time, rounds))
    except ValueError as problem:
        raise ValueError(f"has a round that {problem}") from None


TEXT = CellType("", _write_text, _parse_text)
OPTIONAL_TEXT = CellType("", _write_text, _parse_optional_text)
NAME = CellType("", _write_text, _parse_name)
STATUS = CellType("pass", _write_text, _parse_status)
TIMESTAMP = CellType("", _write_text, _parse_timestamp)
KERNELS = CellType("", _write_text, _parse_kernels)
INDEX = CellType(None, lambda index: str(list(index)), _parse_index)
INTEGER = CellType(None, _write_number, _check_integer, is_number=True, export=_round_as_written)
FLOAT = CellType(None, _write_number, float, is_number=True, export=_round_as_written)
RATE = CellType(None, _write_number, _check_rate, is_number=True, export=_round_as_written)
TIME = CellType(None, _write_number, _check_time, is_number=True, export=_round_as_written)
ROUNDS = CellType(
    (),
    lambda times: " ".join(map(_write_number, times)),
    _parse_rounds,
    export=lambda times: tuple(map(_round_as_written, times)),
)
