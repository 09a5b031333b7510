"""Device-side helpers that give the same bits compiled and interpreted."""

import triton
import triton.language as tl

from .._compat.torch_version import ROUNDS_FP64_ONCE

INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
_ROUNDS_FP64_ONCE = tl.constexpr(ROUNDS_FP64_ONCE)


@triton.jit
def reveal(hidden):
    """Decodes an int32 from an argument that words.py encoded to hide it from Triton's specialisation."""
    return (hidden >> 8).to(tl.int32)


@triton.jit
def reveal_count(hidden):
    """Decodes an int64 from an argument that words.py encoded to hide it from Triton's specialisation."""
    return (hidden >> 8) - (1 << 54)


@triton.jit
def reveal_number(halves, DTYPE: tl.constexpr):
    """Decodes a scalar from its two encoded 32-bit halves, into the type that DTYPE computes in."""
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
    """Returns the quotient and remainder of 0 <= index < 2^31 by a `plans.Divisor`, with a multiply and a shift."""
    unsigned = index.to(tl.uint32, bitcast=True)
    high = tl.umulhi(unsigned, reveal(divisor[1]).to(tl.uint32, bitcast=True))
    quotient = ((high + unsigned) >> reveal(divisor[2]).to(tl.uint32)).to(tl.int32, bitcast=True)
    return quotient, index - quotient * reveal(divisor[0])


@triton.jit
def offset(index, sizes, strides, FIRST: tl.constexpr):
    """Returns an operand's element offset for a linear index over the dimensions from FIRST up."""
    at = 0
    for dim in tl.static_range(FIRST, len(sizes) - 1):
        index, within = divide(index, sizes[dim])
        at += within * reveal(strides[dim])
    if FIRST < len(sizes):
        at += index * reveal(strides[len(sizes) - 1])
    return at


@triton.jit
def position(pointer):
    """Returns the low bits of a pointer's address, counted in elements. They may have up to four bytes."""
    return pointer.to(tl.int64).to(tl.int32) >> pointer.dtype.element_ty.primitive_bitwidth // 16


@triton.jit
def widen(value):
    """Converts fp16 and bf16 to fp32, and returns any other type unchanged."""
    if value.dtype.is_bf16() and INTERPRETED:  # the interpreter's own conversion breaks subnormals
        return (value.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    elif value.dtype.is_bf16() or value.dtype.is_fp16():
        return value.to(tl.float32)
    else:
        return value


@triton.jit
def _single_for_narrowing(value):
    """Converts to the fp32 through which torch casts to 16 bits: rounded to odd, if torch rounds fp64 once."""
    single = widen(value).to(tl.float32)
    if value.dtype.is_fp64() and _ROUNDS_FP64_ONCE:
        back = single.to(tl.float64)
        truncated = single.to(tl.int32, bitcast=True) - (tl.abs(back) > tl.abs(value)).to(tl.int32)
        single = (truncated | (back != value).to(tl.int32)).to(tl.float32, bitcast=True)
    return single


@triton.jit
def cast(value, DTYPE: tl.constexpr):
    """Converts a value to DTYPE with the same rounding as torch."""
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
    """Returns `x * y + addend` with one rounding, except for fp64 under the interpreter, which has no FMA."""
    if not addend.dtype.is_floating():
        return x * y + addend
    elif INTERPRETED:  # its fma rounds twice; in fp64 the product of two fp32 values is exact
        return (x.to(tl.float64) * y.to(tl.float64) + addend.to(tl.float64)).to(addend.dtype)
    else:
        return tl.fma(x, y, addend)
