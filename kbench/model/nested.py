"""Arguments and results that lie in lists, tuples and dicts.

torch's pytree walks them. It takes a subclass such as torch.Size for a leaf, which would leave its items unchecked,
so a subclass is walked as the plain container that it extends.
"""

from collections.abc import Callable, Iterator
from typing import Any

from .._compat import pytree

_CONTAINERS = (dict, list, tuple)


class Route(str):
    """A dict key that spells the way to a leaf, such as `.cache[0]`. `named_leaves` appends it as it is."""


def leaves(value: Any) -> list[Any]:
    found = pytree.leaves(value, _is_leaf)
    return [x for leaf in found for x in (leaves(_plain(leaf)) if isinstance(leaf, _CONTAINERS) else [leaf])]


def named_leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yields each leaf with its path, as in `name[1]['mean']`."""
    for path, leaf in pytree.leaves_with_paths(value, _is_leaf):
        place = name + "".join(key if isinstance(key := getattr(x, "key", None), Route) else str(x) for x in path)
        yield from named_leaves(_plain(leaf), place) if isinstance(leaf, _CONTAINERS) else [(place, leaf)]


def replace_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    def replace(leaf: Any) -> Any:
        if not isinstance(leaf, _CONTAINERS):
            return change(leaf)
        items = replace_leaves(_plain(leaf), change)
        return items if isinstance(leaf, dict) else getattr(type(leaf), "_make", type(leaf))(items)

    return pytree.map_leaves(replace, value, _is_leaf)


def _is_leaf(value: Any) -> bool:
    return type(value) not in _CONTAINERS


def _plain(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)
