"""searchsorted's Triton kernels: a binary search, which a table of buckets can leave with only a few keys.

The buckets are spaced as cuda_buckets.cuh spaces them. The table begins with three words that say how.
"""

import triton
import triton.language as tl

from .._shared.triton_device import divide, reveal, reveal_count, widen

HEADER = tl.constexpr(4)  # words before the table: the scale, the first bucket's number, the spacing, and padding
LINEAR = tl.constexpr(0)
LOGARITHMIC = tl.constexpr(1)
UNUSABLE = tl.constexpr(2)  # among NaNs, the answer depends on the order of the probes
CROWDED = tl.constexpr(16)  # keys in a range
_LARGEST = tl.constexpr(3.0e38)


@triton.jit
def _key(sequence, at, mask):
    return widen(tl.load(sequence + at, mask))


@triton.jit
def _real(value):
    return value.to(tl.float64 if value.dtype.primitive_bitwidth == 64 else tl.float32)


@triton.jit
def _bits(value):
    return tl.maximum(value.to(tl.float32), 0).to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def _place(value, median, spacing):
    """Returns a value's distance from the median key, linear or logarithmic.

    fp32 is then finest where most keys are.
    """
    linear = (_real(value) - tl.where(tl.abs(_real(median)) < _LARGEST, _real(median), 0)).to(tl.float32)
    return tl.where((spacing == LOGARITHMIC) & (value == value), (_bits(value) - _bits(median)).to(tl.float32), linear)


@triton.jit
def _bucket(value, median, spacing, scale, first, buckets):
    """Returns a value's bucket. That is monotonic, and a NaN gets the last."""
    place, last = _place(value, median, spacing) * scale, first + (buckets - 1)
    place = tl.where(place < last, tl.maximum(place, first), last)
    return (tl.floor(place) - first).to(tl.int32)


@triton.jit
def find_buckets(table, sequence, hidden_length, hidden_buckets, BLOCK: tl.constexpr):
    """Fills the table with the index of the first key of each bucket, followed by the length of the sequence."""
    length, buckets = reveal(hidden_length), reveal(hidden_buckets)
    lowest, low, median = _key(sequence, 0, None), _key(sequence, length // 64, None), _key(sequence, length // 2, None)
    high, highest = _key(sequence, length - 1 - length // 64, None), _key(sequence, length - 1, None)
    has_long_tail = (low > 0) & (5 * (_real(median) - _real(low)) < _real(high) - _real(low))
    spacing = tl.where((lowest != lowest) | (highest != highest), UNUSABLE, has_long_tail.to(tl.int32))
    start, end = _place(low, median, spacing), _place(high, median, spacing)
    margin = 0.5 * (end - start)
    start = tl.maximum(_place(lowest, median, spacing), start - margin)
    scale = buckets / (tl.minimum(_place(highest, median, spacing), end + margin) - start)
    is_sound = (scale > 0) & (scale < _LARGEST) & (tl.abs(start * scale) <= 2 * buckets)
    scale, first = tl.where(is_sound, scale, 1), tl.floor(tl.where(is_sound, start * scale, buckets * -0.5))
    if tl.program_id(0) == 0:
        tl.store(table, scale.to(tl.int32, bitcast=True))
        tl.store(table + 1, first.to(tl.int32))
        tl.store(table + 2, spacing)
        tl.store(table + HEADER + buckets, length)

    bucket = tl.max_contiguous(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1)
    before, remaining = tl.zeros((BLOCK,), tl.int32), length
    while remaining > 0:
        further = before + (remaining + 1 >> 1)
        own = _bucket(_key(sequence, further - 1, None), median, spacing, scale, first, buckets)
        before, remaining = tl.where(own < bucket, further, before), remaining >> 1
    tl.store(table + HEADER + bucket, before)


@triton.jit
def passes(key, value, RIGHT: tl.constexpr):
    """Whether the search for `value` goes to the right of `key`."""
    return (key > value if RIGHT else key >= value) == 0


@triton.jit
def bisect(sequence, sorter, start, low, left, most, value, RIGHT: tl.constexpr):
    """Binary search among the positions from `low` to `low + left`. On a whole sequence it probes where torch does."""
    while most > 0:
        searching, at = left > 0, low + (left >> 1)
        middle = _key(sequence, at if sorter is None else start + tl.load(sorter + at, searching), searching)
        past = searching & passes(middle, value, RIGHT)
        low, left, most = tl.where(past, at + 1, low), (left - past.to(left.dtype)) >> 1, most >> 1
    return low


@triton.jit
def skip_run(sequence, low, left, value, RIGHT: tl.constexpr):
    """Probes both ends of a crowded range, which is likely one key many times."""
    is_crowded = left >= CROWDED
    passes_first = passes(_key(sequence, low, is_crowded), value, RIGHT)
    passes_last = passes(_key(sequence, low + left - 1, is_crowded), value, RIGHT)
    start = tl.where(passes_first, tl.where(passes_last, left, 1), 0)
    end = tl.where(passes_first, tl.where(passes_last, left, left - 1), 0)
    return tl.where(is_crowded, low + start, low), tl.where(is_crowded, end - start, left)


@triton.jit
def search(
    out, sequence, values, sorter, count, length, per_row, RIGHT: tl.constexpr, WIDE: tl.constexpr, BLOCK: tl.constexpr
):
    """Binary search for `count` values, `per_row` for each sequence of `length` keys. WIDE indexes in 64 bits."""
    INDEX: tl.constexpr = tl.int64 if WIDE else tl.int32
    # Neighbouring threads take neighbouring values, which are the likeliest to probe the same places.
    index = tl.max_contiguous(tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK), 1)
    inside = index < reveal_count(count).to(INDEX)
    if WIDE:
        row = index // reveal_count(per_row)
    else:
        row, _ = divide(index, per_row)
    size = reveal_count(length).to(INDEX)
    start, value = row * size, _key(values, index, inside)
    found = bisect(sequence, sorter, start, start, tl.where(inside, size, 0), size, value, RIGHT)
    tl.store(out + index, (found - start).to(out.dtype.element_ty), inside)


@triton.jit
def search_buckets(out, sequence, values, table, count, length, buckets, RIGHT: tl.constexpr, BLOCK: tl.constexpr):
    """Searches only each value's bucket."""
    index = tl.max_contiguous(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1)
    inside = index < reveal(count)
    value = widen(tl.load(values + index, inside, other=0, eviction_policy="evict_first"))
    scale, first = tl.load(table).to(tl.float32, bitcast=True), tl.load(table + 1).to(tl.float32)
    spacing, median = tl.load(table + 2), _key(sequence, reveal(length) // 2, None)
    bucket = _bucket(value, median, spacing, scale, first, reveal(buckets))
    bounds = table + HEADER + bucket
    low = tl.where(spacing == UNUSABLE, 0, tl.load(bounds))
    left = tl.where(spacing == UNUSABLE, reveal(length), tl.load(bounds + 1) - low)
    most = tl.max(left)
    if (most >= CROWDED) & (spacing != UNUSABLE):
        low, left = skip_run(sequence, low, left, value, RIGHT)
        most = tl.max(left)
    found = bisect(sequence, None, 0, low, left, most, value, RIGHT)
    tl.store(out + index, found.to(out.dtype.element_ty), inside, eviction_policy="evict_first")
