"""The interpreter's operations, made to compute what a GPU would where they are known not to."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import interpreter as native
from triton.runtime import interpreter
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from ...model.outcome import Program
from . import libdevice
from .log import log

_NUMPY_DTYPES = {
    name: interpreter._get_np_dtype(tl.dtype(name))
    for name in (*tl.dtype.SINT_TYPES, *tl.dtype.UINT_TYPES, *tl.dtype.FP_TYPES)
}
_POINTER = np.dtype(np.uint64)
_FP8 = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
_FP8_VALUES = {name: torch.arange(256, dtype=torch.uint8).view(each).float().numpy() for name, each in _FP8.items()}


def numpy_dtype(dtype: Any) -> Any:
    """Triton's own builds its table anew for each call."""
    return _NUMPY_DTYPES.get(dtype.scalar.name, _POINTER)


def is_bf16(value: Any) -> bool:
    return isinstance(value, TensorHandle) and value.dtype.scalar.name == "bf16"


def widened(value: Any) -> Any:
    """bf16 and fp8 are held as their bits, and become fp32. Anything else stays as it is."""
    if is_bf16(value):
        log.corrected = True
        return TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
    if isinstance(value, TensorHandle) and (values := _FP8_VALUES.get(value.dtype.scalar.name)) is not None:
        return TensorHandle(values[value.data.view(np.uint8)], tl.float32)
    return value


def as_bf16(data: Any) -> Any:
    """Rounded to nearest, ties to even."""
    log.corrected = True
    wide = np.array(data, np.float32, ndmin=1)
    bits = wide.view(np.uint32)
    rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
    return TensorHandle(np.where(np.isnan(wide), 0x7FFF, rounded).astype(np.uint16), tl.bfloat16)


def _as_fp8(data: Any, target: Any) -> Any:
    """A GPU rounds to nearest and saturates."""
    dtype = _FP8[target.name]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        most = torch.finfo(dtype).max
        bits = torch.from_numpy(np.array(data, np.float32)).clamp(-most, most).to(dtype).view(torch.uint8)
        return TensorHandle(bits.numpy(), target)


class Arithmetic(InterpreterBuilder):  # type: ignore[misc]
    """Triton calls this a builder. It is also asked for each branch and loop, so that a subclass can steer them."""

    grid_idx: Program
    result_is_dropped = False  # of the atomic that is running

    def decide(self, condition: Any) -> bool:
        return bool(condition.data.item())

    def iterations(self, bounds: list[Any]) -> Iterator[tuple[int, int]]:
        """Each value of a loop's variable, and how many iterations were left out before it."""
        return ((each, 0) for each in range(*(bound.data.item() for bound in bounds)))

    def derived(self, result: Any, *operands: Any) -> Any:
        """Told of each value that is computed outside the builder."""
        return result

    def unknown(self, value: Any) -> Any:
        raise NotImplementedError("only a builder that leaves iterations out has unknown values")

    def binary_op(self, lhs: Any, rhs: Any, op: Any) -> Any:
        if narrow := lhs.data.dtype == np.uint16 and is_bf16(lhs):
            lhs, rhs = widened(lhs), widened(rhs)
        result = super().binary_op(lhs, rhs, op)
        if result.data.dtype == bool:
            result.dtype = tl.int1  # Triton leaves the operands' type, and a scalar mask is then spread as that
            return result
        return as_bf16(result.data) if narrow else result

    def unary_op(self, operand: Any, op: Any) -> Any:
        return self._in_fp32(super().unary_op, operand, op)

    def ternary_op(self, *operands: Any) -> Any:
        compute = super().ternary_op
        return compute(*operands) if operands[-1] is np.where else self._in_fp32(compute, *operands)

    def create_fma(self, *operands: Any) -> Any:
        return self._in_fp32(super().create_fma, *operands)

    def create_rsqrt(self, operand: Any) -> Any:
        return self._in_fp32(super().create_rsqrt, operand)

    def create_erf(self, operand: Any) -> Any:
        return self.unary_op(operand, lambda x: libdevice.function("erf")(x).astype(x.dtype))

    def _in_fp32(self, compute: Any, *operands: Any) -> Any:
        return as_bf16(compute(*map(widened, operands)).data) if is_bf16(operands[0]) else compute(*operands)

    def create_dot(self, a: Any, b: Any, total: Any, *options: Any) -> Any:
        """NumPy is quick only in fp32 and fp64. The second holds any sum of products of bytes exactly."""
        before = widened(total).data
        wide = np.float32 if before.dtype in (np.float16, np.float32) else np.float64
        product = widened(a).data.astype(wide, copy=False) @ widened(b).data.astype(wide, copy=False)
        result = before + (product.astype(np.int64) if total.dtype.scalar.is_int() else product)
        if is_bf16(total):
            return as_bf16(result)
        return TensorHandle(result.astype(before.dtype, copy=False), total.dtype.scalar)

    def get_bf16(self, value: float) -> Any:
        return as_bf16(value)

    def cast_impl(self, source: Any, target: Any) -> Any:
        source = widened(source)
        if target.scalar.name == "bf16":
            return as_bf16(source.data)
        return _as_fp8(source.data, target.scalar) if target.scalar.name in _FP8 else super().cast_impl(source, target)

    def create_fp_to_fp(self, source: Any, target: Any, rounding: Any) -> Any:
        if "RTZ" in str(rounding) or tl.float8e4b15 in (source.dtype.scalar, target.scalar):
            return super().create_fp_to_fp(source, target, rounding)
        return self.cast_impl(source, target)

    def create_atomic_rmw(self, operation: Any, pointers: Any, values: Any, mask: Any, *order: Any) -> Any:
        """In bf16 there is only addition. Lanes that share an address take turns."""
        if not is_bf16(values):
            return super().create_atomic_rmw(operation, pointers, values, mask, *order)
        addresses, added = pointers.data.ravel(), widened(values).data.ravel()
        before, pending = np.zeros(addresses.shape, np.uint16), np.flatnonzero(mask.data)
        while pending.size:
            turn = np.unique(addresses[pending], return_index=True)[1]
            lanes, pending = pending[turn], np.delete(pending, turn)
            before[lanes] = peek(addresses[lanes], before.dtype)
            total = as_bf16(widened(TensorHandle(before[lanes], tl.bfloat16)).data + added[lanes])
            native.store(addresses[lanes], total.data, np.ones(lanes.shape, bool))
        return TensorHandle(before.reshape(pointers.data.shape), tl.bfloat16)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Any], returns: Any, is_pure: bool
    ) -> Any:
        log.needs_kbench = True
        result = libdevice.function(symbol.removeprefix("__nv_"))(*(each.data for each in operands))
        return TensorHandle(np.asarray(result).astype(numpy_dtype(returns.scalar)), returns.scalar)


def peek(addresses: Any, dtype: Any) -> Any:
    return native.load(addresses, np.ones(addresses.shape, bool), np.zeros(addresses.shape, dtype), np.dtype(dtype))
