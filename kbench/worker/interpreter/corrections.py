"""Makes the interpreter compute what a GPU would, where it is known not to."""

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from .log import log


def correct(interpreter: Any) -> bool:
    """False for a release with other insides."""
    try:
        _correct_bf16(interpreter)
        _correct_fp8(interpreter)
        _correct_boolean_operators(interpreter)
        wrap(interpreter, "_implicit_cvt", _with_declared_width)
    except AttributeError:
        return False
    return True


def correct_loop_bounds(interpreter: Any) -> None:
    """Triton 3.6 calls int() on an array of one element, which NumPy refuses from 2.4 on."""

    def patch(original: Any, tensor: Any, scope: Any) -> None:
        original(tensor, scope)
        tensor.__index__ = lambda self: int(self.handle.data.item())  # the scope puts back what was there before

    with suppress(AttributeError):
        wrap(interpreter, "_patch_lang_tensor", patch)


def wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, wraps(original)(lambda *args, **kwargs: around(original, *args, **kwargs)))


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
        log.corrected = True
        return handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def narrow(data: Any) -> Any:
        log.corrected = True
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
            log.known_fault = "reduces bf16 wrongly"
            return reduce(self, source)
        wide = tl.tensor(widen(source[0].handle), tl.block_type(tl.float32, list(source[0].type.shape)))
        (result,) = reduce(self, (wide,))
        shape = list(result.type.shape) if result.type.is_block() else None
        return (tl.tensor(narrow(result.handle.data), tl.block_type(tl.bfloat16, shape) if shape else tl.bfloat16),)

    def atomic(update: Any, self: Any, *operands: Any) -> Any:
        if any(map(is_bf16, operands)):
            log.known_fault = "has no bf16 atomics"
        return update(self, *operands)

    for name in ("binary_op", "unary_op", "ternary_op", "create_fma", "create_rsqrt"):
        wrap(builder, name, arithmetic)
    wrap(builder, "create_dot", dot)
    wrap(builder, "cast_impl", cast)
    wrap(builder, "create_fp_to_fp", cast)
    wrap(builder, "create_atomic_rmw", atomic)
    wrap(interpreter.ReduceScanOpInterface, "apply", reduction)
    builder.get_bf16 = lambda self, value: narrow([value])


def _correct_fp8(interpreter: Any) -> None:
    """Its own casts drop the carry of a rounding, and break subnormals. A GPU rounds to nearest and saturates."""
    tl, handle = interpreter.tl, interpreter.TensorHandle
    in_torch = {tl.float8e4nv: torch.float8_e4m3fn, tl.float8e5: torch.float8_e5m2}

    def cast(convert: Any, self: Any, source: Any, target: Any, *rounding: Any) -> Any:
        if dtype := in_torch.get(source.dtype.scalar):
            wide = torch.from_numpy(np.array(source.data).view(np.uint8)).view(dtype).float()
            return self.cast_impl(handle(wide.numpy(), tl.float32), target)
        if (dtype := in_torch.get(target.scalar)) and "RTZ" not in str(rounding):
            wide, most = torch.from_numpy(np.array(self.cast_impl(source, tl.float32).data)), torch.finfo(dtype).max
            return handle(wide.clamp(-most, most).to(dtype).view(torch.uint8).numpy(), target.scalar)
        return convert(self, source, target, *rounding)

    wrap(interpreter.InterpreterBuilder, "cast_impl", cast)
    wrap(interpreter.InterpreterBuilder, "create_fp_to_fp", cast)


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

    class Rewriter(ast.NodeTransformer):
        def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
            self.generic_visit(node)
            no_arguments = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
            operands = [ast.Lambda(no_arguments, each) for each in node.values]
            is_and = ast.Constant(isinstance(node.op, ast.And))
            return ast.copy_location(ast.Call(ast.Name("_kbench_combine", ast.Load()), [is_and, *operands], []), node)

    original = interpreter.FunctionRewriter.ast_transformer
    if not hasattr(original, "visit_BoolOp"):
        interpreter._kbench_combine = combine  # a kernel sees the interpreter's globals
        # A pass of its own, since Triton's does not look inside assignments in every release.
        both = SimpleNamespace(visit=lambda tree: original.visit(Rewriter().visit(tree)))
        interpreter.FunctionRewriter.ast_transformer = both
