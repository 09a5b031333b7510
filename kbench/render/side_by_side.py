"""The times of an operator's implementations, with a line for each case and a column for each implementation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

from rich.text import Text

from ..model.backends import TORCH
from ..model.timer import TRACE_TIMER
from ..results.schema import Row
from .figures import microseconds

BEST = "\N{BULLET}"
BEST_LEGEND = f"{BEST} marks the fastest. Times are in µs. One --backend alone shows more figures."

_NARROWEST = 8  # characters of a column


def implementations(cases: Sequence[Mapping[str, Row]]) -> list[str]:
    """The control is one of them, unless it was run by itself."""
    names = dict.fromkeys(name for rows in cases for name in rows)
    has_control = any(row.ref_us for rows in cases for row in rows.values())
    return list(names | {TORCH: None} if has_control else names)


def in_groups(names: Sequence[str], room: float) -> Iterator[dict[str, str]]:
    """As many as fit beside each other, each with its header. A long name is folded if it must be."""
    fitting = max(int(min(room / (_NARROWEST + 2), len(names))), 1)
    for start in range(0, len(names), fitting):
        group = names[start : start + fitting]
        step = max(map(len, group))
        while step > _NARROWEST and sum(max(min(len(name), step), _NARROWEST) + 2 for name in group) > room:
            step -= 1
        yield {name: "\n".join(name[at : at + step] for at in range(0, len(name), step)) for name in group}


def times_of(rows: Mapping[str, Row]) -> dict[str, float]:
    times = {name: row.time_us for name, row in rows.items() if row.time_us}
    if controls := [row.ref_us for row in rows.values() if row.ref_us and row.time_us]:
        times.setdefault(TORCH, median(controls))
    return times


def cells(rows: Mapping[str, Row], names: Iterable[str]) -> list[Text]:
    times, is_traced = times_of(rows), any(row.timer == TRACE_TIMER for row in rows.values())
    return [timed_cell(times, name, is_traced) if name in times else _untimed_cell(rows.get(name)) for name in names]


def timed_cell(times: Mapping[str, float], name: str, is_traced: bool) -> Text:
    shown = microseconds(times[name], is_traced)
    # What reads the same is marked the same.
    is_best = len(times) > 1 and shown == microseconds(min(times.values()), is_traced)
    return Text(f"{BEST} {shown}", "bold green") if is_best else Text(shown)


def _untimed_cell(row: Row | None) -> Text:
    return Text(row.status, "red" if row.is_broken else "yellow") if row and row.status != "pass" else Text("-")
