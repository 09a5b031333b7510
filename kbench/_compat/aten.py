"""What torch knows about an ATen overload: its schema, and its decomposition into simpler operators."""

from collections.abc import Callable
from typing import Any

from torch._decomp import decomposition_table


def is_mutable(overload: Any) -> bool:
    """Whether an overload writes to any of its arguments."""
    return bool(overload._schema.is_mutable)


def result_count(overload: Any) -> int:
    """Returns how many values an overload returns."""
    return len(overload._schema.returns)


def named_arguments(overload: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns all the arguments of a call by their names in the schema, with the defaults filled in."""
    defaults = {each.name: each.default_value for each in overload._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def decomposition(overload: Any) -> Callable[..., Any] | None:
    """Returns torch's implementation of an overload in simpler operators, or None if it has none."""
    return decomposition_table.get(overload)
