"""Finds the attributes that an `nn.Module`'s method reads. They are recorded as keyword arguments of its call."""

import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from torch.nn import Module

from ..._compat.interception import own_children
from ..._compat.tensors import own_buffers, own_parameters
from .names import NotRecordable


def is_method_call(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether a call's first argument is an `nn.Module`, and `function` is a method of that module's class."""
    if not (args and isinstance(args[0], Module)):
        return False
    return any(each is function for kind in type(args[0]).__mro__ for each in vars(kind).values())


def attributes_read(module: Module, method: Any) -> dict[str, Any]:
    """Returns the module's attributes that a method's code names, directly or through its other methods.

    Raises NotRecordable if the method may call a submodule.
    """
    names, pending = set[str](), [method]
    while pending:
        new = set(_names_in(inspect.unwrap(pending.pop()).__code__)) - names
        names |= new
        others = (getattr(type(module), name, None) for name in new if not hasattr(Module, name) or name == "forward")
        pending += filter(inspect.isfunction, (getattr(each, "fget", each) for each in others))
    children = own_children(module)
    if inner := [name for name, each in children.items() if each is not None and name in names]:
        raise NotRecordable(
            f"it calls other modules, such as {inner[0]}; record those, or the functions that they call"
        )
    if children and "__iter__" in dir(module):
        raise NotRecordable("it holds other modules; record those, or the functions that they call")
    held = {**own_parameters(module), **own_buffers(module), **children, **vars(module)}
    return {name: each for name, each in held.items() if name in names}


def _names_in(code: CodeType) -> Iterator[str]:
    """Yields the global and attribute names that a code object uses, including those of nested functions."""
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)
