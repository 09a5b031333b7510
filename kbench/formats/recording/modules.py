"""A method of an `nn.Module` is recorded as a function that also takes the attributes which the method reads."""

import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from torch.nn import Module

from .names import NotRecordable


def is_method_call(function: Any, args: tuple[Any, ...]) -> bool:
    if not (args and isinstance(args[0], Module)):
        return False
    return any(each is function for kind in type(args[0]).__mro__ for each in vars(kind).values())


def attributes_read(module: Module, method: Any) -> dict[str, Any]:
    """Those that the method's code names, or that of the other methods which it names."""
    held = {**module._parameters, **module._buffers, **module._modules, **vars(module)}
    names, pending = set[str](), [method]
    while pending:
        new = set(_names_in(inspect.unwrap(pending.pop()).__code__)) - names
        names |= new
        others = (getattr(type(module), name, None) for name in new if not hasattr(Module, name) or name == "forward")
        pending += filter(inspect.isfunction, (getattr(each, "fget", each) for each in others))
    if inner := [name for name, each in module._modules.items() if each is not None and name in names]:
        raise NotRecordable(
            f"it calls other modules, such as {inner[0]}; record those, or the functions that they call"
        )
    if module._modules and "__iter__" in dir(module):
        raise NotRecordable("it holds other modules; record those, or the functions that they call")
    return {name: each for name, each in held.items() if name in names}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)
