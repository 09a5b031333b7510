"""`triton.language` as a kernel sees it, and what the statements that `syntax` rewrites call."""

import builtins
import functools
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.language.extra import libdevice as any_libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle, interpreter_builder, interpreter_semantic

from . import block_pointers, libdevice, reductions, type_cache
from .arithmetic import numpy_dtype
from .block_pointers import BlockPointer
from .errors import BlockCondition
from .log import log

_MISSING = object()
_STATIC_RANGE = tl.static_range
_APPROXIMATION = re.compile(r"\s*(tanh|ex2|lg2|sin|cos|rcp|sqrt|rsqrt)\.approx(?:\.ftz)?\.f32\s+\$0,\s*\$1;\s*")


def callee(function: Any) -> Any:
    """What the compiler would call in its place, under whatever name it was imported."""
    if function is builtins.min or function is builtins.max:
        return functools.partial(_extreme, function)
    if not isinstance(function, FunctionType):
        return function
    if function.__module__ == any_libdevice.__name__:
        function = getattr(cuda_libdevice, function.__name__, None) or libdevice.function(function.__name__)
    if not tl.core.is_builtin(function):
        return function
    return _replacements().get(function) or functools.partial(function, _semantic=interpreter_semantic)


def dropping_result(atomic: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    interpreter_builder.result_is_dropped = True
    try:
        atomic(*args, **kwargs)
    finally:
        interpreter_builder.result_is_dropped = False


def assigned(value: Any) -> Any:
    """A number becomes a tensor once it has a name."""
    return value if isinstance(value, tl.tensor) else interpreter_semantic.to_tensor(value, False)


def value_of(constant: Any) -> Any:
    """A constexpr argument is passed as its value."""
    return getattr(constant, "value", constant)


def unpacked(values: Any) -> list[Any]:
    return [assigned(each) for each in values]


def truth(condition: Any) -> bool:
    condition = getattr(condition, "condition", condition)  # tl.condition
    if not isinstance(condition, tl.tensor):
        return bool(condition)
    if condition.handle.data.size > 1:
        raise BlockCondition("a condition must have one element")
    return bool(interpreter_builder.decide(condition.handle))


def negation(value: Any) -> Any:
    return value == 0 if isinstance(value, tl.tensor) else not value


def combine(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Python's `a and b` gives `b` for two masks; compiled, it is their conjunction."""
    masks, value = [], None
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            masks.append(value)
        elif bool(value) != is_and:
            return value
    return functools.reduce(tl.tensor.logical_and if is_and else tl.tensor.logical_or, masks) if masks else value


def loop(kind: Any, /, *args: Any, **kwargs: Any) -> Iterator[tuple[Any, int]]:
    """Its variable has the widest type among the bounds. Also yields how many iterations were left out."""
    if kind is _STATIC_RANGE:
        yield from ((each, 0) for each in range(*_bounds(*args, **kwargs)))
        return
    bounds = [interpreter_semantic.to_tensor(each) for each in _bounds(*args, **kwargs)]
    dtype = functools.reduce(interpreter_semantic.integer_promote_impl, (each.dtype for each in bounds))
    for value, skipped in interpreter_builder.iterations([each.handle for each in bounds]):
        yield tl.tensor(TensorHandle(np.array([value], numpy_dtype(dtype)), dtype), dtype), skipped


def stepped(value: Any, step: Any, times: int) -> Any:
    """What `value += step` gives after so many iterations."""
    if isinstance(value, BlockPointer):
        return value.advance([assigned(each) * times for each in step])
    step = assigned(step)
    return value + (step.to(tl.int64) if value.dtype.is_ptr() else step) * times


def forgotten(value: Any) -> Any:
    """A variable that iterations which were left out might have changed."""
    if isinstance(value, BlockPointer):
        return BlockPointer(*map(forgotten, vars(value).values()))
    if isinstance(value, tuple | list):
        return type(value)(map(forgotten, value))
    if isinstance(value, tl.tensor):
        return tl.tensor(interpreter_builder.unknown(value.handle.clone()), value.type)
    return value


def _bounds(arg1: Any, arg2: Any = None, step: Any = None, *hints: Any, **more_hints: Any) -> tuple[Any, ...]:
    return (*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step)


def _extreme(builtin: Any, *values: Any) -> Any:
    if not any(isinstance(each, tl.tensor) for each in values):
        return builtin(*values)
    return functools.reduce(tl.minimum if builtin is builtins.min else tl.maximum, values)


def _static_assert(condition: Any, msg: str = "") -> None:
    """An autotuner drops the configuration that raises this."""
    if not condition:
        raise CompileTimeAssertionFailure(None, None, msg or "a static assertion failed")


def _inline_assembly(asm: str, constraints: str, args: Any, dtype: Any, is_pure: bool, pack: int, **unused: Any) -> Any:
    log.needs_kbench = True
    if asm.strip().startswith("griddepcontrol."):  # launches never overlap here
        return tl.full([], 0, tl.int32)
    if match := _APPROXIMATION.fullmatch(asm):
        name = {"ex2": "exp2", "lg2": "log2", "rcp": "rcp_rn"}.get(match[1], match[1])
        return callee(getattr(cuda_libdevice, name))(*args)
    raise NotImplementedError("it has no inline assembly")


def _transposed(tensor: Any) -> Any:
    return tl.trans(tensor)


@functools.cache
def _patches() -> list[tuple[Any, str, Any, Any]]:
    """Each is an owner, a name, the old value and the new. Triton works them out anew for every call."""
    scope = interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    ours = {
        "load": block_pointers.accepted_by(tl.load, BlockPointer.load),
        "store": block_pointers.accepted_by(tl.store, BlockPointer.store),
        "make_block_ptr": block_pointers.make_block_ptr,
        "advance": block_pointers.advance,
        "reduce": reductions.reduce,
        "associative_scan": reductions.associative_scan,
        "static_range": _STATIC_RANGE,  # Triton's interpreter does not tell it from `range`
        "static_assert": _static_assert,
        "static_print": lambda *args, **kwargs: None,  # it would print for every program
        "inline_asm_elementwise": _inline_assembly,
    }
    for name, replacement in ours.items():
        scope.set_attr(tl, name, replacement)
        scope.set_attr(tl.core, name, replacement)
    for patch in type_cache.PATCHES:
        scope.set_attr(*patch)
    scope.set_attr(tl.tensor, "T", property(_transposed))
    scope.set_attr(tl.tensor, "__index__", lambda tensor: int(tensor.handle.data.item()))
    new = {(owner, name): getattr(owner, name) for owner, name, _ in scope._changes}
    scope.restore()
    return [(*place, vars(place[0]).get(place[1], _MISSING), value) for place, value in new.items()]


@functools.cache
def _replacements() -> dict[Any, Any]:
    return {old: new for _, _, old, new in _patches() if callable(old)}


@contextmanager
def interpreting() -> Iterator[None]:
    for owner, name, _, new in _patches():
        setattr(owner, name, new)
    try:
        yield
    finally:
        for owner, name, old, _ in _patches():
            if old is _MISSING:
                delattr(owner, name)
            else:
                setattr(owner, name, old)
