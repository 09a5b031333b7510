"""Intercepts the calls of one function, under whichever name its callers imported it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..._compat.dispatch import DispatchMode, is_operator, is_overload
from ..._compat.interception import active_function_modes, autograd_function_of
from ..._compat.torch_compile import forget_signature

# Takes a function that makes the call, and the call's arguments. Returns the call's result.
Listener = Callable[[Callable[[], Any], tuple[Any, ...], Mapping[str, Any]], Any]

# The method of each of these takes other arguments than torch's function, or the same in another order.
_UNLIKE_THEIR_METHODS = ("where", "reshape", "permute", "flip", "tile", "broadcast_to", "squeeze", "count_nonzero")
_FORWARD = "_kbench_forward"  # a keyword-only parameter, whose default gives replaced code its function to call

_listeners: dict[FunctionType, list[Listener]] = {}
_originals: dict[FunctionType, FunctionType] = {}


def hooks_for(function: Any, listener: Listener) -> list[AbstractContextManager[object]]:
    """Returns the context managers inside which every call of `function` goes through `listener`."""
    if isinstance(function, FunctionType):
        return [_hook_python_function(function, listener)]
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        return [_hook_autograd_function(function, listener)]
    if is_operator(function):
        return [_FunctionHook([function], listener), _OperatorHook(function, listener)]
    name = function.__name__
    if name.startswith("__"):  # torch reports `a @ b` as Tensor.matmul
        method = name.strip("_")
    else:
        method = name if getattr(torch, name, None) is function and name not in _UNLIKE_THEIR_METHODS else ""
    return [_FunctionHook([function, getattr(torch.Tensor, method, function)], listener)]


def _hook_autograd_function(kind: Any, listener: Listener) -> AbstractContextManager[None]:
    """Intercepts an `autograd.Function`'s `apply`, which is compiled, through the Python method that gets `ctx`."""
    has_setup = kind.setup_context is not torch.autograd.Function.setup_context

    def on_call(run: Callable[[], Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if not args or autograd_function_of(args[0]) is not kind:
            return run()
        # That method runs with gradients off. The caller had them on if the node has edges.
        inside = torch.set_grad_enabled(torch.is_grad_enabled())(run)
        with torch.set_grad_enabled(bool(args[0].next_functions)):
            return listener(inside, args[1] if has_setup else args[1:], kwargs)

    return _hook_python_function(kind.setup_context if has_setup else kind.forward, on_call)


@contextmanager
def _hook_python_function(function: FunctionType, listener: Listener) -> Iterator[None]:
    """Intercepts a Python function by replacing its code object, since callers may hold the function itself.

    Several recordings may hook one function, and may end in any order.
    """
    if function not in _listeners:
        original = FunctionType(function.__code__, function.__globals__, None, None, function.__closure__)
        original.__defaults__, original.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        vars(original).update(vars(function))
        _listeners[function], _originals[function] = [], original
        vars(function)["__wrapped__"] = original  # which keeps its signature: transformers chooses arguments by that
        function.__kwdefaults__ = {
            **(original.__kwdefaults__ or {}),
            _FORWARD: _through_listeners(original, _listeners[function]),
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


def _through_listeners(original: FunctionType, listeners: list[Listener]) -> Callable[..., Any]:
    """Returns a function of (args, kwargs) that calls `original` through each of the current listeners."""

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        run = partial(original, *args, **kwargs)
        if torch.compiler.is_compiling():
            return run()
        for each in listeners:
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
    forget_signature(function)


class _FunctionHook(TorchFunctionMode):
    """Intercepts the calls that Python code makes of torch's compiled functions."""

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
    """Whether the hook can stay active inside a Python function of torch, such as multi-head attention.

    torch turns a mode off within the call that it handles, which would hide the `linear` there. Keeping it on bypasses
    every other `__torch_function__` handler, so there must be none.
    """
    return (
        isinstance(func, FunctionType)
        and (func.__module__ in ("torch.nn.functional", "torch.autograd") or func is torch.Tensor.backward)
        and hasattr(torch.overrides, "redispatch_function")
        and all(each is torch.Tensor for each in types)
        and all(isinstance(each, _FunctionHook) for each in active_function_modes())
    )


class _OperatorHook(DispatchMode):
    """Intercepts the calls that torch itself makes of an operator, such as of `mm` in the backward of `linear`."""

    def __init__(self, watched: Any, listener: Listener) -> None:
        super().__init__()
        self.watched, self.listener = watched, listener

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        run = partial(func, *args, **(kwargs or {}))
        return self.listener(run, args, kwargs or {}) if _is_call_of(self.watched, func) else run()


def _is_call_of(watched: Any, func: Any) -> bool:
    """Whether `func` is the watched function, or an overload of the watched operator."""
    return func is watched or (is_overload(func) and func.overloadpacket is watched)
