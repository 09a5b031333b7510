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
def _parts(operand, index, sizes, strides, mask, IS_NUMBER: tl.constexpr, DTYPE: tl.constexpr):
    if IS_NUMBER:
        return _number(operand, DTYPE)
    else:
        return tl.split(widen(tl.load(operand + _parts_at(index, sizes, strides), mask)))


@triton.jit
def complex_indexed(
    out, a, b, factor, length, sizes, strides,
    A_IS_NUMBER: tl.constexpr, B_IS_NUMBER: tl.constexpr, DTYPE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Computes `a + factor * b` for complex tensors at any strides.

    As in torch, the product is a full complex one even for a factor of -1, and is fused as nvcc fuses it there.
    """
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = (index < reveal(length))[:, None]
    x, y = _parts(a, index, sizes, strides[1], mask, A_IS_NUMBER, DTYPE)
    r, s = _parts(b, index, sizes, strides[2], mask, B_IS_NUMBER, DTYPE)
    p, q = _number(factor, DTYPE)
    real, imaginary = x + multiply_add(p, r, q * s * -1.0), y + multiply_add(p, s, q * r)
    tl.store(out + _parts_at(index, sizes, strides[0]), cast(tl.join(real, imaginary), DTYPE), mask)
