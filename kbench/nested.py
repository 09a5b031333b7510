"""Arguments and results that lie in lists, tuples and dicts."""

from collections.abc import Callable, Iterator
from typing import Any


def leaves(value: Any, place: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf, and where it lies, as in `[1]['mean']`."""
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{place}[{key!r}]")
    else:
        yield place, value


def replace_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: replace_leaves(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [replace_leaves(item, change) for item in value]
        return getattr(type(value), "_make", type(value))(items)  # a named tuple takes no list
    return change(value)
