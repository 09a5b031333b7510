"""Works out which function must be intercepted to record what the user passed to `kbench.record`."""

import inspect
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, WrapperDescriptorType
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from ..._compat.dispatch import is_operator
from ..._compat.interception import custom_op_overload, is_custom_op
from ...model.errors import UsageError
from .modules import attributes_read
from .names import Name, NotRecordable, global_name_of, name_of

_COMPILED_FUNCTION_TYPES = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType)


class Target(NamedTuple):
    """The function that a recording intercepts, and how its table names it."""

    watched: Any  # the function, operator or autograd.Function to hook
    title: str  # in messages
    name: Name | None  # of the reference
    takes: Callable[[tuple[Any, ...]], bool] = lambda args: True  # whether a call of `watched` is one of the target
    is_bound: bool = False  # `watched` gets a first argument that the reference does not


def target_of(function: object) -> Target:
    """Returns the target for a function, an operator, a method or a module. Raises UsageError for anything else."""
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
    if is_custom_op(function):
        overload = custom_op_overload(function)
        return Target(overload, str(name or overload), name)
    is_torchs = isinstance(function, _COMPILED_FUNCTION_TYPES) and name and name.module.partition(".")[0] == "torch"
    if is_torchs or isinstance(function, FunctionType) or is_operator(function):
        return Target(function, str(name or function.__qualname__), name)  # type: ignore[attr-defined]
    accepted = "a function of torch, a Python function, a method or an nn.Module"
    advice = "; record the Python function that it calls, or one that calls it" if callable(function) else ""
    raise UsageError(f"record takes {accepted}, not {type(function).__name__}{advice}")


def _is_torchs_apply(method: Any) -> bool:
    """Whether a method of an autograd.Function is the `apply` that it inherits, which torch 2.14 has in C++."""
    return method.__name__ == "apply" and (method.__module__ or "torch").partition(".")[0] == "torch"


def _method_of(owner: object, method: Any) -> Target:
    """Returns the target for a bound method. Only the calls on `owner` are recorded."""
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
    """Raises UsageError unless a method is a plain Python function, whose code can be hooked."""
    if not inspect.isfunction(method):
        raise UsageError(f"this method of {owner} is compiled or was replaced; record a function that it calls")
