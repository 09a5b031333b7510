"""An axis of a sweep: its choices, how a case's id spells one, and how `--set` replaces them."""

import ast
import itertools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from . import dtypes
from .errors import UsageError, unknown
from .layouts import as_shape, format_shape, parse_layout, parse_shape
from .values import VALUES

MAX_CASES = 1_000_000  # of one operator; expanding more would take minutes and gigabytes


def choices(axis: str, given: Any) -> list[Any]:
    """Returns an axis's values as a list. A single value, or a single shape, becomes a list of one."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    is_one_shape = axis == "shape" and isinstance(given, tuple) and all(isinstance(size, int) for size in given)
    if is_one_shape:
        return [given]
    return list(itertools.islice(sorted(given, key=str) if isinstance(given, set) else given, MAX_CASES + 1))


def label(axis: str, value: Any) -> str:
    """Returns the part of a case's id for one value, such as "bf16" or "alpha=3"."""
    return spell(axis, value) if _is_bare(axis, value) else f"{axis}={spell(axis, value)}"


def spell(axis: str, value: Any) -> str:
    """Returns a value as an id has it: the same in every process, and with no comma or space for `-k` to split at."""
    if axis == "shape":
        return format_shape(as_shape(value))
    if axis == "dtype":
        return dtypes.parse(value)
    if isinstance(value, tuple | list):
        return format_shape(tuple(value)).replace(" ", "").replace(",", "x")
    text = re.sub(r"[,\s]+", "_", re.sub(r" at 0x[0-9a-f]+", "", str(getattr(value, "__name__", value))))
    return text if _is_bare(axis, value) else text.replace("e+", "e")


def _is_bare(axis: str, value: Any) -> bool:
    """Whether an id shows this value without the name of its axis."""
    return axis in ("shape", "dtype") or (axis in ("layout", "values") and not isinstance(value, tuple | list))


def parse_choice(axis: str, text: str, listed: Sequence[Any]) -> Any:
    """Parses a value of `--set`: one of the `listed` choices as an id spells it, or another of their kind."""
    for each in listed:
        if spell(axis, each) == text:
            return each
    if axis == "shape" or all(isinstance(each, tuple | list) for each in listed):
        shape = parse_shape(text)
        return shape[0] if len(shape) == 1 and all(isinstance(each, int) for each in listed) else shape
    if axis in ("dtype", "layout"):
        return dtypes.parse(text) if axis == "dtype" else parse_layout(text)
    if all(isinstance(each, str) for each in listed):
        if axis == "values" and set(listed) <= set(VALUES) and text not in VALUES:
            raise unknown("kind of values", text, VALUES)
        return text
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        value = float(text) if text.lstrip("-") in ("inf", "nan") else ast.literal_eval(text)
        if isinstance(value, int | float | complex | None):
            return value
    if any(isinstance(each, str) for each in listed):
        return text
    known = ", ".join(spell(axis, each) for each in listed[:5])
    raise UsageError(f"--set {axis} takes values such as {known}, not {text[:40]!r}")
