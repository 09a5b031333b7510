"""Runs a user's Triton kernel with no GPU. All that kbench knows of the interpreter's insides is in this file.

The interpreter differs from a GPU in known ways. Most are corrected here; if a call meets one that is not,
a wrong result is the interpreter's.
"""

import ast
import importlib.util
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, wraps
from typing import Any

import numpy as np
import torch

from ..faults import NoVerdict
from ..results.schema import CORRECTED, INTERPRETED
from .blame import root_cause

MAX_ELEMENTS = 2**16


@dataclass
class Usage:
    """What the calls of one case did."""

    too_large: bool = False
    launched: bool = False
    corrected: bool = False
    doubt: str = ""  # a fault of the interpreter that they met

    @property
    def excuse(self) -> str:
        return self.doubt and f"Triton's interpreter {self.doubt}, a known fault; this needs a GPU"

    @property
    def note(self) -> str:
        return CORRECTED if self.corrected else INTERPRETED if self.launched else ""


usage = Usage()


def begin(elements: int) -> Usage:
    global usage
    usage = Usage(too_large=elements > MAX_ELEMENTS)
    return usage


@cache
def install() -> None:
    """Call this before the user's code is imported."""
    if not importlib.util.find_spec("triton"):
        return
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime import autotuner, interpreter

    speed_up()
    autotuner.Autotuner._bench = lambda *args, **kwargs: [1.0, 1.0, 1.0]  # so the first configuration is taken
    try:
        _correct_bf16(interpreter)
        _correct_boolean_operators(interpreter)
        _wrap(interpreter, "_implicit_cvt", _with_declared_width)
        known = True
    except AttributeError:  # a release with other insides
        known = False
    _wrap(interpreter.GridExecutor, "__call__", lambda *args, **kwargs: _launch(interpreter, known, *args, **kwargs))


@cache
def speed_up() -> None:
    """Drops work that changes no result, and is half of the interpreter's time."""
    from triton.runtime import interpreter

    patched: dict[int, Any] = {}

    def launch(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        patched.clear()
        return original(*args, **kwargs)

    def patch_once(patch: Any, function: Any) -> Any:
        """It patches all of triton.language anew for each call of a function such as tl.sum."""
        if (module := id(function.__globals__)) not in patched:
            patched[module] = patch(function)
        return patched[module]

    with suppress(AttributeError, TypeError):
        builder = interpreter.interpreter_builder
        builder.options = replace(builder.options, sanitize_overflow=False)  # computed, and asserted only in debug
        _wrap(interpreter.GridExecutor, "__call__", launch)
        _wrap(interpreter, "_patch_lang", patch_once)


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: around(original, *args, **kwargs)))


def _launch(interpreter: Any, known: bool, launch: Any, executor: Any, /, *args: Any, **kwargs: Any) -> None:
    if usage.too_large:
        raise NoVerdict(f"too large for Triton's interpreter, which takes up to {MAX_ELEMENTS:,} elements")
    usage.launched = True
    if not known and any(getattr(each, "dtype", None) is torch.bfloat16 for each in (*args, *kwargs.values())):
        usage.doubt = "computes bf16 wrongly"

    def as_compiled(name: str, value: Any) -> Any:
        """Compiled, a float argument is fp32 unless it is annotated otherwise."""
        annotation = str(executor.fn.__annotations__.get(name, "fp32"))
        if not (known and isinstance(value, float) and annotation.endswith(("fp32", "float32", "fp64", "float64"))):
            return value
        dtype, held = (interpreter.tl.float64, "f8") if "64" in annotation else (interpreter.tl.float32, "f4")
        return interpreter.tl.tensor(interpreter.TensorHandle(np.array([value], held), dtype), dtype)

    try:
        with np.errstate(all="ignore"):
            positional = [*map(as_compiled, executor.arg_names, args), *args[len(executor.arg_names) :]]
            launch(executor, *positional, **{name: as_compiled(name, each) for name, each in kwargs.items()})
    except Exception as error:
        if _needs_a_gpu(error):
            raise NoVerdict("Triton's interpreter has no libdevice or inline assembly; this needs a GPU") from None
        raise


def _needs_a_gpu(error: BaseException) -> bool:
    """libdevice's functions return None there, and whatever uses that fails."""
    cause = root_cause(error)
    trace, used = cause.__traceback__, []
    while trace:
        frame, trace = trace.tb_frame, trace.tb_next
        if not frame.f_globals.get("__name__", "").startswith("triton."):
            names = frame.f_code.co_names
            used += [*names, *(getattr(frame.f_globals.get(name), "__module__", None) or "" for name in names)]
    return isinstance(cause, NotImplementedError) or (
        "None" in str(cause) and any("libdevice" in each for each in used)
    )


def _with_declared_width(convert: Any, argument: Any) -> Any:
    """An integer from 2^31 to 2^32 is declared 64 bits wide, and held in 32."""
    made = convert(argument)
    if isinstance(argument, int) and made.handle.data.dtype == np.uint32 and made.dtype.primitive_bitwidth == 64:
        made.handle.data = made.handle.data.astype(np.int64)
    return made


def _correct_bf16(interpreter: Any) -> None:
    """It holds bf16 as uint16, does arithmetic on those bits, and truncates when it casts."""
    tl, builder, handle = interpreter.tl, interpreter.InterpreterBuilder, interpreter.TensorHandle

    def is_bf16(value: Any) -> bool:
        return isinstance(value, handle) and value.dtype.scalar == tl.bfloat16 and value.data.dtype == np.uint16

    def widen(value: Any) -> Any:
        if not is_bf16(value):
            return value
        usage.corrected = True
        return handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def narrow(data: Any) -> Any:
        usage.corrected = True
        words = torch.from_numpy(np.array(data, np.float32)).bfloat16().view(torch.int16)
        return handle(words.numpy().view(np.uint16), tl.bfloat16)

    def arithmetic(compute: Any, self: Any, *operands: Any) -> Any:
        selects = operands[-1] is np.where
        if selects or not any(map(is_bf16, operands)):
            return compute(self, *operands)
        result = compute(self, *map(widen, operands))
        return result if result.data.dtype == bool else narrow(result.data)

    def dot(compute: Any, self: Any, a: Any, b: Any, total: Any, *options: Any) -> Any:
        result = compute(self, widen(a), widen(b), widen(total), *options)
        return narrow(result.data) if is_bf16(total) else result

    def cast(convert: Any, self: Any, source: Any, target: Any, *rounding: Any) -> Any:
        if rounding and rounding[0] is not None and "RTZ" in str(rounding[0]):
            return convert(self, source, target, *rounding)
        if target.scalar == tl.bfloat16 and not source.dtype.scalar.is_fp8():
            return narrow(widen(source).data)
        if is_bf16(source) and not target.scalar.is_fp8():
            return self.cast_impl(widen(source), target)
        return convert(self, source, target, *rounding)

    def reduction(reduce: Any, self: Any, source: Any) -> Any:
        if not isinstance(source, tuple) or not any(is_bf16(each.handle) for each in source):
            return reduce(self, source)
        if len(source) > 1:
            usage.doubt = "reduces bf16 wrongly"
            return reduce(self, source)
        wide = tl.tensor(widen(source[0].handle), tl.block_type(tl.float32, list(source[0].type.shape)))
        (result,) = reduce(self, (wide,))
        shape = list(result.type.shape) if result.type.is_block() else None
        return (tl.tensor(narrow(result.handle.data), tl.block_type(tl.bfloat16, shape) if shape else tl.bfloat16),)

    def atomic(update: Any, self: Any, *operands: Any) -> Any:
        if any(map(is_bf16, operands)):
            usage.doubt = "has no bf16 atomics"
        return update(self, *operands)

    for name in ("binary_op", "unary_op", "ternary_op", "create_fma", "create_rsqrt"):
        _wrap(builder, name, arithmetic)
    _wrap(builder, "create_dot", dot)
    _wrap(builder, "cast_impl", cast)
    _wrap(builder, "create_fp_to_fp", cast)
    _wrap(builder, "create_atomic_rmw", atomic)
    _wrap(interpreter.ReduceScanOpInterface, "apply", reduction)
    builder.get_bf16 = lambda self, value: narrow([value])


def _correct_boolean_operators(interpreter: Any) -> None:
    """Python's `a and b` gives `b` for two masks; compiled, it is their conjunction."""

    def combine(is_and: bool, *operands: Callable[[], Any]) -> Any:
        masks, value = [], None
        for operand in operands:
            if isinstance(value := operand(), interpreter.tl.tensor):
                masks.append(value)
            elif bool(value) != is_and:
                return value
        for mask in masks[1:]:
            masks[0] = masks[0].logical_and(mask) if is_and else masks[0].logical_or(mask)
        return masks[0] if masks else value

    def visit(self: ast.NodeTransformer, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        no_arguments = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        operands = [ast.Lambda(no_arguments, each) for each in node.values]
        call = ast.Call(ast.Name("_kbench_combine", ast.Load()), [ast.Constant(isinstance(node.op, ast.And))], [])
        call.args += operands
        return ast.copy_location(call, node)

    if not hasattr(interpreter.ASTTransformer, "visit_BoolOp"):
        interpreter._kbench_combine = combine  # a kernel sees the interpreter's globals
        interpreter.ASTTransformer.visit_BoolOp = visit
