"""Guesses what sets the rows that went wrong apart from those that passed. `hints.py` tests the guess."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple

from ..model.layouts import known_shape
from ..results.schema import Row

_MIN_FAILURES_FOR_A_HINT = 2  # one failure has everything in common with itself
_MIN_FAILURES_FOR_A_PAIR = 5  # fewer share a second condition by chance
_MAX_ALTERNATIVES = 3  # joined by "or"; a longer hint explains nothing
_MAX_PAIRED = 40  # conditions, since the search for pairs is quadratic
_MAX_ROWS = 5000  # of a kernel; more say nothing new

Condition = tuple[str, int]  # its words, and a bit for each row of which it is true


class Hint(NamedTuple):
    words: str  # such as "the length is not a multiple of 1024"
    excluded: set[str]  # the cases that it says do not fail


def guess(failed: Sequence[Row], passed: Sequence[Row], untried: Sequence[Row] = ()) -> Hint | None:
    """Returns a condition that holds for every failure and for as few passes as possible, or None if none helps."""
    failed, passed = failed[-_MAX_ROWS:], passed[-_MAX_ROWS:]
    if len(failed) < _MIN_FAILURES_FOR_A_HINT or not passed:
        return None
    rows = [*failed, *passed, *untried]
    words, holds = _best(_conditions(rows, failed, passed), failed, passed)
    return Hint(words, {row.case for index, row in enumerate(rows) if not holds >> index & 1}) if words else None


def _best(conditions: Sequence[Condition], failed: Sequence[Row], passed: Sequence[Row]) -> Condition:
    """Returns the single condition, pair or list of alternatives that best separates the failures from the passes."""
    failures = (1 << len(failed)) - 1
    passes = ((1 << len(passed)) - 1) << len(failed)

    def left(condition: Condition) -> int:
        return (condition[1] & passes).bit_count()

    needed = sorted((each for each in conditions if each[1] & failures == failures), key=left)
    best = min([*needed[:1], *_pairs(needed[:_MAX_PAIRED])], key=left, default=("", passes))
    # A second condition must earn its place: few failures always share something more by chance.
    if needed and (
        len(failed) < _MIN_FAILURES_FOR_A_PAIR or left(needed[0]) - left(best) < max(3, left(needed[0]) / 2)
    ):
        best = needed[0]
    if not left(best):
        return best

    # Perhaps several causes look alike.
    telling = [each for each in conditions if 4 * left(each) <= (each[1] & failures).bit_count()]
    chosen: list[str] = []
    covered = 0
    while telling and failures & ~covered and len(chosen) < _MAX_ALTERNATIVES:
        words, holds = max(telling, key=lambda each: (each[1] & failures & ~covered).bit_count() - left(each))
        chosen.append(words)
        covered |= holds
    if not failures & ~covered and len(chosen) < len(failed) and left(("", covered)) < left(best):
        return ", or ".join(chosen), covered
    return best if len(passed) - left(best) >= max(2, len(passed) / 10) else ("", 0)


def _pairs(conditions: Sequence[Condition]) -> list[Condition]:
    return [(f"{left[0]} and {right[0]}", left[1] & right[1]) for left, right in combinations(conditions, 2)]


def _conditions(rows: Sequence[Row], failed: Sequence[Row], passed: Sequence[Row]) -> list[Condition]:
    """Returns every candidate condition on a row's dtype, layout, sizes and id, the likelier causes first."""
    found: list[Condition] = []

    def add(words: str, holds: Iterable[bool]) -> None:
        found.append((words, int("".join("1" if each else "0" for each in holds)[::-1], 2)))

    def one_of(what: str, values: Sequence[str]) -> None:
        seen = list(dict.fromkeys(values[: len(failed)]))
        for among in [*([each] for each in seen), *([seen] if 1 < len(seen) <= 4 else [])]:
            add(f"{what} {' or '.join(among)}", (each in among for each in values))

    one_of("the dtype is", [row.dtype for row in rows])
    add("the dtype is a float", (row.dtype.startswith(("fp", "bf")) for row in rows))
    add("the dtype is an integer", ("int" in row.dtype for row in rows))
    one_of("the layout is", [row.layout for row in rows])
    for layout in dict.fromkeys(each for row in failed for each in row.layout.split("+") if each != "contiguous"):
        add(f"an operand is {layout}", (layout in row.layout.split("+") for row in rows))
    add("an operand is not contiguous", (row.layout != "contiguous" for row in rows))

    shapes = [known_shape(row.shape) or () for row in rows]
    for what, sizes in (
        ("the length", [math.prod(shape) for shape in shapes]),
        ("the last dimension", [math.prod(shape[-1:]) for shape in shapes]),
        ("the number of rows", [math.prod(shape[:-1]) for shape in shapes]),
    ):
        for words, test in _about_sizes(sizes[: len(failed)], sizes[len(failed) :][: len(passed)]):
            add(f"{what} {words}", map(test, sizes))

    # What is left of an id: its sweep, its kind of values, and its other parameters.
    parts = [set(row.case.split("/")) - {row.dtype, row.shape, row.layout} for row in rows]
    for part in sorted(set().union(*parts[: len(failed)]))[:_MAX_PAIRED]:
        add("gradients are taken" if part == "backward" else f"the id has {part}", (part in each for each in parts))
    return found


def _about_sizes(failed: Sequence[int], passed: Sequence[int]) -> list[tuple[str, Callable[[int], bool]]]:
    """Returns tests such as "is odd" that hold for all the failing sizes, each with its words."""
    found: list[tuple[str, Callable[[int], bool]]] = []
    least, most = min(failed), max(failed)
    if not most:
        return [("is zero", lambda size: size == 0)]
    block = 2 * max(size & -size for size in failed)  # the least power of two that divides none
    if least and any(size and size % block == 0 for size in passed):
        found.append(("is odd" if block == 2 else f"is not a multiple of {block}", lambda size: size % block != 0))
    if any(size & (size - 1) == 0 for size in passed):
        found.append(("is not a power of two", lambda size: size & (size - 1) != 0))
    if below := [size for size in passed if size < least]:
        found.append((f"is over {max(below):,}", max(below).__lt__))
    if above := [size for size in passed if size > most]:
        found.append((f"is under {min(above):,}", min(above).__gt__))
    return found
