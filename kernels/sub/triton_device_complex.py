"""sub's Triton kernel for complex tensors, which it gets as pairs of real numbers."""

import triton
import triton.language as tl

from .._shared.triton_device import cast, multiply_add, offset, reveal, reveal_number, widen


@triton.jit
def _number(halves, DTYPE: tl.constexpr):
    return reveal_number((halves[0], halves[1]), DTYPE), reveal_number((halves[2], halves[3]), DTYPE)


@triton.jit
def _parts_at(index, sizes, strides):
    return 2 * offset(index, sizes, strides, 0).to(tl.int64)[:, None] + tl.arange(0, 2)[None, :]


@triton.jit
def _part(value, DTYPE: tl.constexpr):
    """Casts to a part of the promoted dtype. torch casts to complex32 through complex64."""
    return widen(cast(widen(value).to(tl.float64 if DTYPE.is_fp64() else tl.float32), DTYPE))


@triton.jit
def _parts(operand, index, sizes, strides, mask, PARTS: tl.constexpr, DTYPE: tl.constexpr):
    """Loads an operand that has so many PARTS in memory: 0 for a number, 1 if it is real, and 2 if it is complex."""
    if PARTS == 0:
        return _number(operand, DTYPE)
    elif PARTS == 1:
        real = _part(tl.load(operand + offset(index, sizes, strides, 0), mask), DTYPE)
        return real, tl.zeros_like(real)
    else:
        return tl.split(_part(tl.load(operand + _parts_at(index, sizes, strides), mask[:, None]), DTYPE))


@triton.jit
def complex_indexed(
    out, a, b, factor, length, sizes, strides,
    PARTS: tl.constexpr, DTYPE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Computes `a + factor * b` into a complex tensor, at any strides.

    As in torch, the product is a full complex one even for a factor of -1, and is fused as nvcc fuses it there.
    """
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = index < reveal(length)
    x, y = _parts(a, index, sizes, strides[1], mask, PARTS[0], DTYPE)
    r, s = _parts(b, index, sizes, strides[2], mask, PARTS[1], DTYPE)
    p, q = _number(factor, DTYPE)
    real, imaginary = x + multiply_add(p, r, q * s * -1.0), y + multiply_add(p, s, q * r)
    tl.store(out + _parts_at(index, sizes, strides[0]), cast(tl.join(real, imaginary), DTYPE), mask[:, None])
