"""Lays out the times of an operator's implementations, with a line for each case and a column for each of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from rich.text import Text

from ..model.backends import TORCH
from ..model.timer import TRACE_TIMER
from ..results.schema import Row
from .figures import microseconds

BEST = "\N{BULLET}"
BEST_LEGEND = f"{BEST} marks the fastest. Times are in µs. One --backend alone shows more figures."

_MIN_COLUMN_CHARS = 8  # fits the mark and a time of six digits
COLUMN_GAP_CHARS = 2  # the padding and the border of `make_table`


def implementations(cases: Sequence[Mapping[str, Row]]) -> list[str]:
    """Returns the backends that ran these cases, and torch too if it was timed as their control."""
    names = dict.fromkeys(name for rows in cases for name in rows)
    has_control = any(row.ref_us for rows in cases for row in rows.values())
    return list(names | {TORCH: None} if has_control else names)


def split_columns(names: Sequence[str], width: float) -> Iterator[dict[str, str]]:
    """Splits implementations into groups that fit `width` characters, and yields each group's headers by name.

    A long name is wrapped over several lines if that is needed.
    """
    fitting = max(int(min(width / (_MIN_COLUMN_CHARS + COLUMN_GAP_CHARS), len(names))), 1)
    for start in range(0, len(names), fitting):
        group = names[start : start + fitting]
        wrap = max(map(len, group))
        while wrap > _MIN_COLUMN_CHARS and _total_width(group, wrap) > width:
            wrap -= 1
        yield {name: "\n".join(name[at : at + wrap] for at in range(0, len(name), wrap)) for name in group}


def _total_width(names: Sequence[str], wrap: int) -> int:
    return sum(max(min(len(name), wrap), _MIN_COLUMN_CHARS) + COLUMN_GAP_CHARS for name in names)


def times_of(rows: Mapping[str, Row]) -> dict[str, float]:
    """Returns one case's time by backend. Unless torch has a row, its time is the median of the controls."""
    times = {name: row.time_us for name, row in rows.items() if row.time_us}
    if controls := [row.ref_us for row in rows.values() if row.ref_us and row.time_us]:
        times.setdefault(TORCH, median(controls))
    return times


def cells(rows: Mapping[str, Row], names: Iterable[str]) -> list[Text]:
    times, is_traced = times_of(rows), any(row.timer == TRACE_TIMER for row in rows.values())
    return [timed_cell(times, name, is_traced) if name in times else _untimed_cell(rows.get(name)) for name in names]


def timed_cell(times: Mapping[str, float], name: str, is_traced: bool) -> Text:
    shown = microseconds(times[name], is_traced)
    # Times that are equal as displayed all get the mark.
    is_best = len(times) > 1 and shown == microseconds(min(times.values()), is_traced)
    return Text(f"{BEST} {shown}", "bold green") if is_best else Text(shown)


def _untimed_cell(row: Row | None) -> Text:
    return Text(row.status, "red" if row.is_broken else "yellow") if row and row.status != "pass" else Text("-")
