"""What the user asks to record, and which function has to be watched for it."""

import inspect
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, WrapperDescriptorType
from typing import Any, NamedTuple

import torch
from torch._library.custom_ops import CustomOpDef
from torch.nn import Module

from ...model.errors import UsageError
from .modules import attributes_read
from .names import Name, NotRecordable, global_name_of, name_of

_COMPILED = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)


class Target(NamedTuple):
    watched: Any
    title: str
    name: Name | None  # of the reference
    takes: Callable[[tuple[Any, ...]], bool] = lambda args: True  # whether a call of `watched` is one of the target
    is_bound: bool = False  # `watched` gets a first argument that the reference does not


def target_of(function: object) -> Target:
    if isinstance(function, Module):
        target = _method_of(function, function.forward)
        # Hugging Face turns some functions, such as apply_rotary_pos_emb, into modules that hold nothing.
        name = None if attributes_read(function, target.watched) else global_name_of(function)
        return target._replace(title=name.path, name=name, is_bound=True) if name else target
    if isinstance(function, type) and issubclass(function, Module):
        _require_python(function.forward, function.__name__)
        return Target(function.forward, function.__name__, None, lambda args: isinstance(args[0], function))
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) and _is_torchs_apply(function):
        _require_python(owner.forward, owner.__name__)
        found = name_of(owner)
        return Target(owner, f"{owner.__name__}.apply", found and found._replace(path=f"{found.path}.apply"))
    if isinstance(function, MethodType):
        return _method_of(function.__self__, function)
    name = name_of(function)
    if isinstance(function, CustomOpDef):
        return Target(function._opoverload, str(name or function._opoverload), name)
    is_torchs = isinstance(function, _COMPILED) and name and name.module.partition(".")[0] == "torch"
    if is_torchs or isinstance(function, FunctionType | torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return Target(function, str(name or function.__qualname__), name)  # type: ignore[attr-defined]
    raise UsageError(
        f"record takes a function of torch, a Python function, a method or an nn.Module, not {type(function).__name__}"
        + "; record the Python function that it calls, or one that calls it" * callable(function)
    )


def _is_torchs_apply(method: Any) -> bool:
    """Whether a method of an autograd.Function is the `apply` that it inherits, which torch 2.14 has in C++."""
    return method.__name__ == "apply" and (method.__module__ or "torch").partition(".")[0] == "torch"


def _method_of(owner: object, method: Any) -> Target:
    kind = owner if isinstance(owner, type) else type(owner)
    function = getattr(method, "__func__", None)
    _require_python(function, kind.__name__)
    assert function
    title, name = f"{kind.__name__}.{function.__name__}", None
    if isinstance(owner, Module):
        try:
            attributes_read(owner, function)
        except NotRecordable as reason:
            raise UsageError(f"cannot record {title}, because {reason}") from None
    elif owner is kind and (found := name_of(kind)):  # a class method
        name = found._replace(path=f"{found.path}.{function.__name__}")
    return Target(function, title, name, lambda args: bool(args) and args[0] is owner, not isinstance(owner, Module))


def _require_python(method: object, owner: str) -> None:
    if not inspect.isfunction(method):
        raise UsageError(f"this method of {owner} is compiled or was replaced; record a function that it calls")
