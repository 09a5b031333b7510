"""The arithmetic of Triton's interpreter, corrected where it is known to differ from a GPU's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import triton.language as tl

from ..._compat.overrides import without_modes
from ..._compat.triton.interpreter import TensorHandle, numpy_dtype, read_memory, write_memory
from ..reports import Report
from . import instructions, libdevice
from .axis_info import AnalysingBuilder
from .errors import InvalidKernel
from .products import fp32_product

_FP8_DTYPES = {
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
# The value of each of the 256 bit patterns.
_FP8_VALUES = {
    name: torch.arange(256, dtype=torch.uint8).view(each).float().numpy() for name, each in _FP8_DTYPES.items()
}


def is_bf16(value: Any) -> bool:
    return isinstance(value, TensorHandle) and value.dtype.scalar.name == "bf16"


def _to_fp8(data: Any, target: Any) -> Any:
    """Rounds a NumPy array to the nearest fp8 value, and saturates on overflow as a GPU does."""
    dtype = _FP8_DTYPES[target.name]
    with without_modes():
        largest = torch.finfo(dtype).max
        bits = torch.from_numpy(np.array(data, np.float32)).clamp(-largest, largest).to(dtype).view(torch.uint8)
        return TensorHandle(bits.numpy(), target)


def _flush_memory(addresses: Any, dtype: Any) -> None:
    """Flushes fp32 subnormals in memory, as an atomic addition does to what it reads and to what it writes."""
    write_memory(addresses, instructions.flush_subnormals(read_memory(addresses, dtype)))


def loop_values(bounds: list[Any], is_step_constant: bool) -> range:
    """Returns the values of a loop's variable. A compiled loop counts down only if its step is a negative constant."""
    start, stop, step = (bound.data.item() for bound in bounds)
    if step > 0 or (step and is_step_constant):
        return range(start, stop, step)
    if start < stop:
        raise InvalidKernel(f"a compiled loop runs while its variable is below {stop}, and this one steps by {step}")
    return range(0)


class GpuBuilder(AnalysingBuilder):
    """The interpreter's operations, corrected to compute what a GPU would, above all in bf16 and fp8.

    Each branch and loop of a kernel also goes through this class, so that a subclass can steer them.
    """

    report: Report  # of the launch that is running
    result_is_unused = False  # whether the kernel ignores the result of the atomic that is running

    @contextmanager
    def reporting_to(self, report: Report) -> Iterator[None]:
        """Makes `report` the one that the operations inside the block write to."""
        self.report = report
        try:
            yield
        finally:
            del self.report

    def takes_branch(self, condition: Any) -> bool:
        """Whether the scalar condition of an `if` or a `while` holds."""
        return bool(condition.data.item())

    def iterations(self, bounds: list[Any], is_step_constant: bool) -> Iterator[tuple[int, int]]:
        """Yields each value of a `range` loop's variable, and the number of iterations skipped just before it."""
        return ((each, 0) for each in loop_values(bounds, is_step_constant))

    def hint(self, value: Any, field: str, numbers: list[int], is_dropped: bool) -> None:
        """Takes a hint such as `tl.multiple_of`, which sets a field of the value's `Axis` unless it is dropped."""

    def propagate_unknown(self, result: Any, *operands: Any) -> Any:
        """Returns `result`. A subclass with unknown values first marks it as unknown if an operand is."""
        return result

    def mark_unknown(self, value: Any) -> Any:
        """Marks a value as one that the interpreter does not know, and returns it."""
        raise NotImplementedError("only a builder that skips iterations has unknown values")

    def widen(self, value: Any) -> Any:
        """Converts bf16 and fp8, which the interpreter holds as raw bits, to fp32. Returns other values unchanged."""
        if is_bf16(value):
            self.report.corrected_bf16 = True
            return TensorHandle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
        if isinstance(value, TensorHandle) and (values := _FP8_VALUES.get(value.dtype.scalar.name)) is not None:
            return TensorHandle(values[value.data.view(np.uint8)], tl.float32)
        return value

    def to_bf16(self, data: Any) -> Any:
        """Rounds a number or a NumPy array to the nearest bf16, with ties to even."""
        self.report.corrected_bf16 = True
        wide = np.atleast_1d(data)
        wide = wide if wide.dtype == np.float32 else instructions.narrow_to_odd(wide.astype(np.float64))
        bits = wide.view(np.uint32)
        rounded = (bits + (0x7FFF + (bits >> 16 & 1))) >> 16
        return TensorHandle(np.where(np.isnan(wide), 0x7FFF, rounded).astype(np.uint16), tl.bfloat16)

    def binary_op(self, lhs: Any, rhs: Any, op: Any) -> Any:
        if lhs.data.dtype == bool and op in (np.add, np.subtract):
            op = np.bitwise_xor  # one bit wraps around too
        if narrow := lhs.data.dtype == np.uint16 and is_bf16(lhs):
            lhs, rhs = self.widen(lhs), self.widen(rhs)
        result = super().binary_op(lhs, rhs, op)
        if result.data.dtype == bool:
            result.dtype = tl.int1  # Triton keeps the operands' dtype, and would broadcast a scalar mask as that
            return result
        return self.to_bf16(result.data) if narrow else result

    def unary_op(self, operand: Any, op: Any) -> Any:
        return self._in_fp32(super().unary_op, operand, op)

    def ternary_op(self, *operands: Any) -> Any:
        compute = super().ternary_op
        return compute(*operands) if operands[-1] is np.where else self._in_fp32(compute, *operands)

    def create_fma(self, a: Any, b: Any, c: Any) -> Any:
        return super().create_fma(a, b, c) if c.data.dtype == np.float64 else self.ternary_op(a, b, c, instructions.fma)

    def create_frem(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, instructions.remainder)

    def create_umulhi(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, instructions.unsigned_high_half)

    def create_minnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, partial(instructions.extreme, np.fmin))

    def create_maxnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, partial(instructions.extreme, np.fmax))

    def create_minimumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, partial(instructions.extreme, np.minimum))

    def create_maximumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, partial(instructions.extreme, np.maximum))

    def create_clampf(self, value: Any, low: Any, high: Any, propagate_nan: Any) -> Any:
        return self.ternary_op(
            value, low, high, np.clip if propagate_nan == tl.PropagateNan.ALL else instructions.clamp
        )

    def create_sqrt(self, operand: Any) -> Any:
        return self.unary_op(operand, lambda x: np.sqrt(instructions.flush_subnormals(x)))

    def create_rsqrt(self, operand: Any) -> Any:
        return self.unary_op(operand, lambda x: 1 / np.sqrt(instructions.flush_subnormals(x)))

    def create_floor(self, operand: Any) -> Any:
        return self.unary_op(operand, lambda x: np.floor(instructions.flush_subnormals(x)))

    def create_ceil(self, operand: Any) -> Any:
        return self.unary_op(operand, lambda x: np.ceil(instructions.flush_subnormals(x)))

    def create_exp2(self, operand: Any) -> Any:
        return self.unary_op(operand, lambda x: instructions.flush_subnormals(np.exp2(x)))

    def create_erf(self, operand: Any) -> Any:
        return self.unary_op(operand, lambda x: libdevice.function("erf")(x).astype(x.dtype))

    def _in_fp32(self, compute: Any, *operands: Any) -> Any:
        """Returns `compute(*operands)`. bf16 operands are widened to fp32, and the result is rounded back."""
        if is_bf16(operands[0]):
            return self.to_bf16(compute(*map(self.widen, operands)).data)
        return compute(*operands)

    def create_dot(self, a: Any, b: Any, total: Any, precision: Any, *options: Any) -> Any:
        """Computes `tl.dot` in fp32 or fp64, where NumPy is fast. fp64 holds any sum of int8 products exactly."""
        before = self.widen(total).data
        wide = np.float32 if before.dtype in (np.float16, np.float32) else np.float64
        left, right = (self.widen(each).data.astype(wide, copy=False) for each in (a, b))
        product = fp32_product(left, right, precision.name) if a.data.dtype == wide == np.float32 else left @ right
        result = before + (product.astype(np.int64) if total.dtype.scalar.is_int() else product)
        if is_bf16(total):
            return self.to_bf16(result)
        return TensorHandle(result.astype(before.dtype, copy=False), total.dtype.scalar)

    def get_bf16(self, value: float) -> Any:
        return self.to_bf16(value)

    def get_all_ones_value(self, dtype: Any) -> Any:
        return TensorHandle(~np.zeros(1, numpy_dtype(dtype)), dtype.scalar)

    def cast_impl(self, source: Any, target: Any) -> Any:
        source = self.widen(source)
        if target.scalar.name == "bf16":
            return self.to_bf16(source.data)
        if target.scalar.name in _FP8_DTYPES:
            return _to_fp8(source.data, target.scalar)
        if source.data.dtype.kind == "f" and (dtype := numpy_dtype(target)).kind in "iu":
            whole = instructions.to_integer(np.trunc(source.data), dtype, source.data.dtype == np.float64)
            return TensorHandle(whole, target.scalar)
        return super().cast_impl(source, target)

    def create_fp_to_fp(self, source: Any, target: Any, rounding: Any) -> Any:
        if tl.float8e4b15 in (source.dtype.scalar, target.scalar):
            return super().create_fp_to_fp(source, target, rounding)
        result = self.cast_impl(source, target)
        if "RTZ" in str(rounding):
            rounded_away = abs(self.widen(result).data) > abs(self.widen(source).data)
            result.data = (result.data.view(f"u{result.data.itemsize}") - rounded_away).view(result.data.dtype)
        return result

    def create_atomic_rmw(self, operation: Any, pointers: Any, values: Any, mask: Any, *order: Any) -> Any:
        """Runs an atomic read-modify-write. Triton makes any on floats but an addition or an exchange from integers."""
        dtype, update = values.dtype.scalar, super().create_atomic_rmw
        if not dtype.is_floating():
            return update(operation, pointers, values, mask, *order)
        if operation.name == "XCHG":
            bits = self.create_bitcast(values, tl.dtype(f"uint{dtype.primitive_bitwidth}"))
            return self.create_bitcast(update(operation, pointers, bits, mask, *order), dtype)
        if dtype.primitive_bitwidth == 16:
            return self._add_in_turns(pointers, values, mask)
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        _flush_memory(addresses, values.data.dtype)
        before = update(operation, pointers, self.unary_op(values, instructions.flush_subnormals), mask, *order)
        _flush_memory(addresses, values.data.dtype)
        return before

    def _add_in_turns(self, pointers: Any, values: Any, mask: Any) -> Any:
        """Adds atomically with this builder's arithmetic. Lanes that share an address take turns."""
        addresses, added, dtype = pointers.data.ravel(), values.data.ravel(), values.dtype.scalar
        before, pending = np.zeros_like(added), np.flatnonzero(mask.data)
        while pending.size:
            turn = np.unique(addresses[pending], return_index=True)[1]
            lanes, pending = pending[turn], np.delete(pending, turn)
            before[lanes] = read_memory(addresses[lanes], before.dtype)
            total = self.create_fadd(TensorHandle(before[lanes], dtype), TensorHandle(added[lanes], dtype))
            write_memory(addresses[lanes], total.data)
        return TensorHandle(before.reshape(pointers.data.shape), dtype)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Any], returns: Any, is_pure: bool
    ) -> Any:
        result = libdevice.function(symbol.removeprefix("__nv_"))(*(each.data for each in operands))
        return TensorHandle(np.asarray(result).astype(numpy_dtype(returns.scalar)), returns.scalar)
