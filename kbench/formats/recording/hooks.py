"""Sees the calls of one function, whichever name its callers have for it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack

from ..._compat.dispatch import DispatchMode

# Takes a function that makes the call, and the call's arguments. Returns the call's result.
Listener = Callable[[Callable[[], Any], tuple[Any, ...], Mapping[str, Any]], Any]

# The method of each of these takes other arguments than torch's function, or the same in another order.
_UNLIKE_THEIR_METHODS = ("where", "reshape", "permute", "flip", "tile", "broadcast_to", "squeeze", "count_nonzero")
_FORWARD = "_kbench_forward"

_listeners: dict[FunctionType, list[Listener]] = {}
_originals: dict[FunctionType, FunctionType] = {}


def hooked(function: Any, listener: Listener) -> list[AbstractContextManager[object]]:
    if isinstance(function, FunctionType):
        return [_diverted(function, listener)]
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        return [_applied(function, listener)]
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return [_FunctionHook([function], listener), _OperatorHook(function, listener)]
    name = function.__name__
    if name.startswith("__"):  # torch reports `a @ b` as Tensor.matmul
        method = name.strip("_")
    else:
        method = name if getattr(torch, name, None) is function and name not in _UNLIKE_THEIR_METHODS else ""
    return [_FunctionHook([function, getattr(torch.Tensor, method, function)], listener)]


def _applied(kind: Any, listener: Listener) -> AbstractContextManager[None]:
    """Sees the calls of an autograd.Function's `apply`, which is compiled, through the method that gets its `ctx`."""
    has_setup = kind.setup_context is not torch.autograd.Function.setup_context

    def tell(run: Callable[[], Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if getattr(args[0] if args else None, "_forward_cls", None) is not kind:
            return run()
        # That method runs with gradients off. The caller had them on if the node has edges.
        inside = torch.set_grad_enabled(torch.is_grad_enabled())(run)
        with torch.set_grad_enabled(bool(args[0].next_functions)):
            return listener(inside, args[1] if has_setup else args[1:], kwargs)

    return _diverted(kind.setup_context if has_setup else kind.forward, tell)


@contextmanager
def _diverted(function: FunctionType, listener: Listener) -> Iterator[None]:
    """Callers may hold the function itself, so it is its code that is replaced. Recordings may end in any order."""
    if function not in _listeners:
        original = FunctionType(function.__code__, function.__globals__, None, None, function.__closure__)
        original.__defaults__, original.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        vars(original).update(vars(function))
        _listeners[function], _originals[function] = [], original
        vars(function)["__wrapped__"] = original  # which keeps its signature: transformers chooses arguments by that
        function.__kwdefaults__ = {
            **(original.__kwdefaults__ or {}),
            _FORWARD: _telling(original, _listeners[function]),
        }
        _set_code(function, _forwarding_code(function.__code__))
    _listeners[function].append(listener)
    try:
        yield
    finally:
        _listeners[function].remove(listener)
        if not _listeners[function]:
            del _listeners[function]
            original = _originals.pop(function)
            _set_code(function, original.__code__)
            function.__kwdefaults__ = original.__kwdefaults__
            del vars(function)["__wrapped__"]
            vars(function).update(vars(original))


def _telling(original: FunctionType, listeners: list[Listener]) -> Callable[..., Any]:
    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        run = partial(original, *args, **kwargs)
        for each in () if torch.compiler.is_compiling() else listeners:
            run = partial(each, run, args, kwargs)
        return run()

    return call


def _forwarding_code(like: CodeType) -> CodeType:
    """Returns a code object that passes its arguments to the function in its keyword default `_FORWARD`.

    It has as many free variables as `like`, the code that it replaces, since Python requires that.
    """
    free = "".join(f"free{index}, " for index in range(len(like.co_freevars)))
    source = f"lambda {free}: lambda *args, {_FORWARD}, **kwargs: {_FORWARD}(args, kwargs) if True else ({free})"
    code = compile(source, "<kbench.record>", "eval")
    for _ in range(2):
        code = next(each for each in code.co_consts if isinstance(each, CodeType))
    return code.replace(co_name=like.co_name)


def _set_code(function: FunctionType, code: CodeType) -> None:
    function.__code__ = code
    # torch.compile remembers the parameters of each function that it has traced.
    getattr(sys.modules.get("torch._dynamo.variables.functions"), "_spec_cache", {}).pop(function, None)


class _FunctionHook(TorchFunctionMode):
    """Calls that Python code makes of torch's compiled functions."""

    def __init__(self, watched: list[Any], listener: Listener) -> None:
        super().__init__()
        self.watched, self.listener = watched, listener

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        if any(_is_call_of(each, func) for each in self.watched):
            return self.listener(partial(func, *args, **kwargs), args, kwargs)
        if _can_look_inside(func, types):
            with self:
                return torch.overrides.redispatch_function(func, types, args, kwargs)
        return func(*args, **kwargs)


def _can_look_inside(func: Any, types: Any) -> bool:
    """A mode is off within the call that it handles, which would hide the `linear` in multi-head attention.

    Keeping it on passes over every other handler, so there must be none.
    """
    return (
        isinstance(func, FunctionType)
        and (func.__module__ in ("torch.nn.functional", "torch.autograd") or func is torch.Tensor.backward)
        and hasattr(torch.overrides, "redispatch_function")
        and all(each is torch.Tensor for each in types)
        and all(isinstance(each, _FunctionHook) for each in _get_current_function_mode_stack())
    )


class _OperatorHook(DispatchMode):
    """Calls that torch itself makes of an operator, as of `mm` in the backward of `linear`."""

    def __init__(self, watched: Any, listener: Listener) -> None:
        super().__init__()
        self.watched, self.listener = watched, listener

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        run = partial(func, *args, **(kwargs or {}))
        return self.listener(run, args, kwargs or {}) if _is_call_of(self.watched, func) else run()


def _is_call_of(watched: Any, func: Any) -> bool:
    return func is watched or (isinstance(func, torch._ops.OpOverload) and func.overloadpacket is watched)
