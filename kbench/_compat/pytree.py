"""torch's pytree functions, which have no public module. Each imports torch only when it is called."""

from collections.abc import Callable
from typing import Any


def leaves(value: Any, is_leaf: Callable[[Any], bool]) -> list[Any]:
    from torch.utils._pytree import tree_leaves

    return tree_leaves(value, is_leaf)


def leaves_with_paths(value: Any, is_leaf: Callable[[Any], bool]) -> list[tuple[tuple[Any, ...], Any]]:
    from torch.utils._pytree import tree_leaves_with_path

    return tree_leaves_with_path(value, is_leaf)


def map_leaves(change: Callable[[Any], Any], value: Any, is_leaf: Callable[[Any], bool]) -> Any:
    from torch.utils._pytree import tree_map

    return tree_map(change, value, is_leaf=is_leaf)
