"""sub's Triton kernels for large tensors of one narrow dtype, where loads of single elements waste bandwidth.

They move words of several elements, and take them apart in registers. Arguments are hidden as in triton_device.py.
"""

import triton
import triton.language as tl

from .._shared.triton_device import cast, divide, multiply_add, offset, position, reveal, reveal_number, widen
from .triton_device import ALONG, add_scaled, load


@triton.jit
def add_scaled_bytes(x, y, factor):
    """Computes `x + factor * y` on packed bytes: the even and the odd ones apart, so that no carry crosses over."""
    EVEN: tl.constexpr = (1 << x.dtype.primitive_bitwidth) // 257
    scale = (reveal(factor[0]) & 0xFF).to(x.dtype)
    even = (x & EVEN) + (y & EVEN) * scale
    odd = (x >> 8 & EVEN) + (y >> 8 & EVEN) * scale
    return even & EVEN | (odd & EVEN) << 8


@triton.jit
def in_every_byte(value, WORD: tl.constexpr):
    ONES: tl.constexpr = (1 << WORD.primitive_bitwidth) // 255
    return value.to(tl.uint8).to(WORD) * ONES


@triton.jit
def as_words(pointer, WORD: tl.constexpr):
    return (pointer.to(tl.int64) & -(WORD.primitive_bitwidth // 8)).to(tl.pointer_type(WORD))


@triton.jit
def load_around(pointer, word, mask, WORD: tl.constexpr):
    """Loads the two aligned words that each unaligned word straddles, and returns them with its offset in bits."""
    BITS: tl.constexpr = pointer.dtype.element_ty.primitive_bitwidth
    shift = ((position(pointer) & (WORD.primitive_bitwidth // BITS - 1)) * BITS).to(WORD)
    low = as_words(pointer, WORD) + word
    return tl.load(low, mask), tl.load(low + 1, mask & (shift != 0)), shift


@triton.jit
def cut_word(around):
    """Extracts an unaligned word from what `load_around` returns."""
    low, high, shift = around
    return low >> shift | high << 8 << (shift.dtype.primitive_bitwidth - 8 - shift)


@triton.jit
def one_value(operand, at, ACCESS: tl.constexpr, DTYPE: tl.constexpr, WORD: tl.constexpr):
    if DTYPE.primitive_bitwidth == 8:
        return in_every_byte(load(operand, at, None, ACCESS, DTYPE), WORD)
    else:
        return load(operand, at, None, ACCESS, DTYPE)


@triton.jit
def _row_words(operand, start, first, word, words, ACCESS: tl.constexpr, DTYPE: tl.constexpr):
    """Loads a row as 8-byte words from column `first` on, or its single value if it is broadcast."""
    if ACCESS == ALONG:
        return cut_word(load_around(operand + start + first, word, word < words, tl.uint64))
    else:
        return one_value(operand, start, ACCESS, DTYPE, tl.uint64)


@triton.jit
def _lane(words, LANE: tl.constexpr, DTYPE: tl.constexpr, WORD: tl.constexpr, UNSIGNED: tl.constexpr):
    if words.dtype == WORD:
        return widen((words >> LANE * DTYPE.primitive_bitwidth).to(UNSIGNED).to(DTYPE, bitcast=True))
    else:
        return words


@triton.jit
def add_scaled_words(x, y, factor, DTYPE: tl.constexpr, WORD: tl.constexpr):
    BITS: tl.constexpr = DTYPE.primitive_bitwidth
    if BITS == 8:
        return add_scaled_bytes(x, y, factor)
    else:
        UNSIGNED: tl.constexpr = tl.uint16 if BITS == 16 else tl.uint32
        packed = tl.full((), 0, WORD)
        for lane in tl.static_range(WORD.primitive_bitwidth // BITS):
            a, b = _lane(x, lane, DTYPE, WORD, UNSIGNED), _lane(y, lane, DTYPE, WORD, UNSIGNED)
            result = cast(multiply_add(b, reveal_number(factor, DTYPE), a), DTYPE)
            packed |= result.to(UNSIGNED, bitcast=True).to(WORD) << lane * BITS
        return packed


@triton.jit
def realigned(
    out, a, b, factor, length, sizes, strides, ACCESS: tl.constexpr, DTYPE: tl.constexpr, WORDS: tl.constexpr
):
    """Computes `a + factor * b` on long, unaligned rows in 8-byte words. `sizes[0]` counts the programs of a row.

    Words are stored from the row's first 32-byte boundary on. The elements before and after them are done singly.
    """
    LANES: tl.constexpr = 64 // DTYPE.primitive_bitwidth
    row, part = divide(tl.program_id(0), sizes[0])
    out_start = offset(row, sizes, strides[0], 1)
    a_start = offset(row, sizes, strides[1], 1)
    b_start = offset(row, sizes, strides[2], 1)
    head = -position(out + out_start) & (4 * LANES - 1)
    words = (reveal(length) - head) // LANES

    word = tl.max_contiguous(part * WORDS + tl.arange(0, WORDS), 1)
    x = _row_words(a, a_start, head, word, words, ACCESS[1], DTYPE)
    y = _row_words(b, b_start, head, word, words, ACCESS[2], DTYPE)
    result = add_scaled_words(x, y, factor, DTYPE, tl.uint64)
    tl.store(as_words(out + out_start + head, tl.uint64) + word, result, word < words)

    if part == 0:
        edge = tl.arange(0, 8 * LANES)
        column = tl.where(edge < head, edge, edge + words * LANES)
        a_at = a_start + column * (ACCESS[1] == ALONG)
        b_at = b_start + column * (ACCESS[2] == ALONG)
        add_scaled(out, a, b, factor, out_start + column, a_at, b_at, column < reveal(length), ACCESS, DTYPE)
