"""Device-side helpers that give the same bits compiled and interpreted."""

import triton
import triton.language as tl

from .torch_version import ROUNDS_FP64_ONCE

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
_ROUNDS_FP64_ONCE = tl.constexpr(ROUNDS_FP64_ONCE)


@triton.jit
def reveal(hidden):
    """The low 32 bits of a hidden word, as words.py makes them."""
    return (hidden >> 8).to(tl.int32)


@triton.jit
def reveal_count(hidden):
    """A hidden word as an int64."""
    return (hidden >> 8) - (1 << 54)


@triton.jit
def reveal_number(halves, DTYPE: tl.constexpr):
    """The number whose bits are in two hidden words, in the type that DTYPE computes in."""
    low = reveal(halves[0])
    if DTYPE.primitive_bitwidth == 64:
        bits = reveal(halves[1]).to(tl.int64) << 32 | low.to(tl.uint32, bitcast=True).to(tl.int64)
        return bits.to(DTYPE, bitcast=True)
    elif DTYPE.is_floating():
        return low.to(tl.float32, bitcast=True)
    else:
        return low.to(DTYPE)


@triton.jit
def divide(index, divisor):
    """Quotient and remainder by a `plans.Divisor`, for 0 <= index < 2^31."""
    unsigned = index.to(tl.uint32, bitcast=True)
    high = tl.umulhi(unsigned, reveal(divisor[1]).to(tl.uint32, bitcast=True))
    quotient = ((high + unsigned) >> reveal(divisor[2]).to(tl.uint32)).to(tl.int32, bitcast=True)
    return quotient, index - quotient * reveal(divisor[0])


@triton.jit
def offset(index, sizes, strides, FIRST: tl.constexpr):
    """Where a linear index over the dimensions from FIRST up lands in an operand."""
    at = 0
    for dim in tl.static_range(FIRST, len(sizes) - 1):
        index, within = divide(index, sizes[dim])
        at += within * reveal(strides[dim])
    if FIRST < len(sizes):
        at += index * reveal(strides[len(sizes) - 1])
    return at


@triton.jit
def position(pointer):
    """The low bits of an address, counted in elements of up to four bytes."""
    return pointer.to(tl.int64).to(tl.int32) >> pointer.dtype.element_ty.primitive_bitwidth // 16


@triton.jit
def widen(value):
    """fp16 and bf16 as fp32; anything else as it is."""
    if value.dtype.is_bf16() and INTERPRETED:  # the interpreter's own conversion breaks subnormals
        return (value.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif value.dtype.is_bf16() or value.dtype.is_fp16():
        return value.to(tl.float32)
    else:
        return value


@triton.jit
def _single_for_narrowing(value):
    """The fp32 through which torch casts to fp16 and bf16. Rounded to odd, it spoils no second rounding."""
    single = widen(value).to(tl.float32)
    if value.dtype.is_fp64() and _ROUNDS_FP64_ONCE:
        back = single.to(tl.float64)
        truncated = single.to(tl.int32, bitcast=True) - (tl.abs(back) > tl.abs(value)).to(tl.int32)
        single = (truncated | (back != value).to(tl.int32)).to(tl.float32, bitcast=True)
    return single


@triton.jit
def cast(value, DTYPE: tl.constexpr):
    """torch's cast."""
    if value.dtype == DTYPE:
        return value
    elif DTYPE.is_bf16() and INTERPRETED:  # the interpreter's own conversion truncates
        single = _single_for_narrowing(value)
        bits = single.to(tl.uint32, bitcast=True)
        rounded = tl.where(single != single, 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
        return rounded.to(tl.uint16).to(DTYPE, bitcast=True)
    elif DTYPE.is_bf16() or DTYPE.is_fp16():
        return _single_for_narrowing(value).to(DTYPE)
    else:
        return widen(value).to(DTYPE)


@triton.jit
def multiply_add(x, y, addend):
    if not addend.dtype.is_floating():
        return x * y + addend
    elif INTERPRETED:  # its fma rounds twice; in fp64 the product of two fp32 values is exact
        return (x.to(tl.float64) * y.to(tl.float64) + addend.to(tl.float64)).to(addend.dtype)
    else:
        return tl.fma(x, y, addend)
