"""searchsorted's Triton kernels for a long sequence. cuda_cdf.cuh and cuda_cells.cuh describe their index.

The scratch buffer holds a header, the knots of each level of the CDF, and the cells. Every cell has fingerprints,
even one of equal keys.
"""

import triton
import triton.language as tl

from .._shared.triton_device import reveal, widen
from .triton_device import CROWDED, bisect, passes, skip_run

SEGMENTS, LEVELS, SLOTS = tl.constexpr(1024), tl.constexpr(3), tl.constexpr(12)
CHUNK = tl.constexpr(1024 - 12)  # keys; with one before and eleven after, a program encodes 1,024
# Offsets in the scratch buffer, in 32-bit words. It starts with the lowest key and the keys' span, of 64 bits each.
_SHIFT, _LEVELS_USED, _CELLS_USED, _KNOTS = tl.constexpr(4), tl.constexpr(5), tl.constexpr(6), tl.constexpr(8)
_LEVEL_WORDS = tl.constexpr(SEGMENTS.value + 4)  # its knots, and padding to 16 bytes
CELLS = tl.constexpr(_KNOTS.value + LEVELS.value * _LEVEL_WORDS.value)


@triton.jit
def _ordered(key):
    """Maps a key to an unsigned integer of the same order, in which neighbouring floats differ by 1."""
    WIDTH: tl.constexpr = key.dtype.primitive_bitwidth
    BITS: tl.constexpr = tl.uint64 if WIDTH == 64 else tl.uint32
    if key.dtype.is_floating():
        bits = key.to(tl.uint16 if WIDTH == 16 else BITS, bitcast=True).to(BITS)
        sign = tl.full((), 1 << WIDTH - 1, BITS)
        return tl.where(bits < sign, sign + bits, sign - (bits ^ sign))
    else:
        return key.to(tl.int64 if WIDTH == 64 else tl.int32).to(BITS, bitcast=True) ^ _top_bit(BITS)


@triton.jit
def _top_bit(BITS: tl.constexpr):
    return tl.full((), 1 << BITS.primitive_bitwidth - 1, BITS)


@triton.jit
def _largest(BITS: tl.constexpr):
    return tl.full((), (1 << BITS.primitive_bitwidth) - 1, BITS)


@triton.jit
def _spread(bits, lowest, span, shift):
    return tl.minimum(tl.maximum(bits, lowest) - lowest, span) << shift.to(bits.dtype)


@triton.jit
def _through(knots, place):
    """Maps a place through one level of the CDF."""
    WIDTH: tl.constexpr = place.dtype.primitive_bitwidth
    ends = knots + (place >> WIDTH - 10).to(tl.int32)
    start, end = tl.load(ends), tl.load(ends + 1)
    return start + tl.umulhi((place << 10 >> WIDTH - 32).to(tl.uint32), end - start)


@triton.jit
def _encode(words, bits):
    """Returns 256 * cell + fingerprint. `words` is the scratch buffer, as uint32."""
    wide = words.to(tl.pointer_type(tl.uint64))
    lowest, span = tl.load(wide).to(bits.dtype), tl.load(wide + 1).to(bits.dtype)
    levels = tl.load(words + _LEVELS_USED)
    place = _through(words + _KNOTS, _spread(bits, lowest, span, tl.load(words + _SHIFT)))
    for level in tl.static_range(1, LEVELS):
        if levels > level:
            place = _through(words + _KNOTS + level * _LEVEL_WORDS, place)
    cells = tl.load(words + _CELLS_USED)
    return (tl.umulhi(place, cells) * 256 + ((place * cells >> 16) * 254 >> 16) + 1).to(tl.int32)


@triton.jit
def _sample(sequence, length, index):
    return _ordered(tl.load(sequence + tl.cast(index, tl.int64) * (length - 1) // (SEGMENTS - 1)))


@triton.jit
def _fit_level(knots, places, steps, unit):
    """Stores the CDF at the start of each segment, interpolated between the samples beside it."""
    own = tl.arange(0, SEGMENTS)
    start, at = own.to(tl.uint32) << 22, tl.zeros((SEGMENTS,), tl.int32)
    for power in tl.static_range(9, -1, -1):
        at += tl.where(tl.gather(places, at + (1 << power), 0) < start, 1 << power, 0)
    below, above = tl.gather(places, at, 0), tl.gather(places, tl.minimum(at + 1, SEGMENTS - 1), 0)
    share = (start - below).to(tl.float32) / (above - below).to(tl.float32)
    share = tl.where((below < start) & (at < SEGMENTS - 1), tl.minimum(share, 1), 0)
    part = tl.minimum((share * unit.to(tl.float32)).to(tl.uint32), unit)
    tl.store(knots + own, tl.gather(steps, at, 0) * unit + part)
    tl.store(knots + SEGMENTS, 0xFFFFFFFF)
    tl.debug_barrier()


@triton.jit
def fit_cdf(scratch, sequence, hidden_length, most_cells):
    """Fits the CDF to samples of the keys, in one program."""
    words, length, own = scratch.to(tl.pointer_type(tl.uint32)), reveal(hidden_length), tl.arange(0, SEGMENTS)
    samples, before = _sample(sequence, length, own), tl.maximum(own - 1, 0)
    WIDTH: tl.constexpr = samples.dtype.primitive_bitwidth
    low, largest = _sample(sequence, length, SEGMENTS // 64), _largest(samples.dtype)
    high = tl.maximum(_sample(sequence, length, SEGMENTS - 1 - SEGMENTS // 64), low)
    margin = tl.minimum(high - low, largest >> 4) << 4
    lowest = tl.maximum(_sample(sequence, length, 0), low - tl.minimum(low, margin))
    highest = tl.minimum(_sample(sequence, length, SEGMENTS - 1), high + tl.minimum(largest - high, margin))
    span = tl.maximum(highest, lowest) - lowest
    shift = tl.sum((span >> tl.arange(0, WIDTH).to(span.dtype) | (tl.arange(0, WIDTH) == 0) == 0).to(tl.uint32))

    is_new = samples != tl.gather(samples, before, 0)
    steps = tl.cumsum(is_new.to(tl.uint32))
    all_steps = tl.maximum(tl.max(steps), 1)
    unit, spread = tl.full((), 0xFFFFFF00, tl.uint32) // all_steps, _spread(samples, lowest, span, shift)
    _fit_level(words + _KNOTS, (spread >> WIDTH - 32).to(tl.uint32), steps, unit)
    places, levels = _through(words + _KNOTS, spread), 1
    for level in tl.static_range(1, LEVELS):
        gap = places - tl.gather(places, before, 0)
        if tl.sum(tl.where(gap // 4 > unit, SEGMENTS, (is_new & (gap < unit // 8 * 5)).to(tl.int32))) > SEGMENTS // 64:
            _fit_level(words + _KNOTS + level * _LEVEL_WORDS, places, steps, unit)
            places, levels = _through(words + _KNOTS + level * _LEVEL_WORDS, places), level + 1
    tl.store(words.to(tl.pointer_type(tl.uint64)), lowest.to(tl.uint64))
    tl.store(words.to(tl.pointer_type(tl.uint64)) + 1, span.to(tl.uint64))
    tl.store(words + _SHIFT, shift)
    tl.store(words + _LEVELS_USED, levels)
    singles = tl.sum((is_new & (samples != tl.gather(samples, tl.minimum(own + 1, SEGMENTS - 1), 0))).to(tl.uint32))
    most = reveal(most_cells).to(tl.int64)
    wanted = tl.maximum(most * (15 * singles + all_steps) // (16 * SEGMENTS), 8 * all_steps).to(tl.uint32)
    # Runs of equal keys lie an odd number of cells apart, which avoids bank conflicts in the L1 cache.
    wanted = tl.where(all_steps < SEGMENTS // 2, (wanted // all_steps | 1) * all_steps, wanted)
    tl.store(words + _CELLS_USED, tl.minimum(wanted, most.to(tl.uint32)))


@triton.jit
def _encode_keys(words, sequence, index, count, STRIDE: tl.constexpr):
    """Encodes the indexed keys. Before the sequence the code is -1, and after it that of a cell that no value has."""
    bits = _ordered(tl.load(sequence + (tl.minimum(tl.maximum(index + 1, 1), count) * STRIDE - 1)))
    codes = _encode(words, tl.where(index < count, bits, _largest(bits.dtype)))
    return tl.where(index < 0, -1, tl.where(index < count, codes, (codes | 255) + 1))


@triton.jit
def fill_cells(scratch, sequence, length, STRIDE: tl.constexpr, BLOCK: tl.constexpr):
    """Fills the cells that start within a chunk of the keys. The two ends have the most cells, and start first."""
    words, count, turn = scratch.to(tl.pointer_type(tl.uint32)), reveal(length) // STRIDE, tl.program_id(0)
    chunk = tl.where(turn % 2 == 0, turn // 2, tl.num_programs(0) - 1 - turn // 2)
    first = chunk * CHUNK - 1
    end = tl.where(chunk == tl.num_programs(0) - 1, count, first + CHUNK)
    first_cell = (_encode_keys(words, sequence, first, count, STRIDE) >> 8) + 1
    last_cell = _encode_keys(words, sequence, end, count, STRIDE) >> 8
    if first_cell <= last_cell:
        codes = _encode_keys(words, sequence, first + tl.arange(0, CHUNK + SLOTS), count, STRIDE)
        for start in range(first_cell, last_cell + 1, BLOCK):
            cell, before = start + tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.int32)
            for power in tl.static_range(9, -1, -1):
                further = tl.minimum(before + (1 << power), CHUNK)
                before = tl.where(tl.gather(codes, further, 0) < cell << 8, further, before)
            low, high, most = (first + before + 1).to(tl.uint64), tl.zeros((BLOCK,), tl.uint64), 0
            for slot in tl.static_range(SLOTS):
                most = tl.maximum(most, tl.gather(codes, tl.minimum(before + 1 + slot, 1023), 0) - (cell << 8))
                if slot < 4:
                    low |= tl.minimum(most, 255).to(tl.uint64) << 32 + 8 * slot
                else:
                    high |= tl.minimum(most, 255).to(tl.uint64) << 8 * (slot - 4)
            tl.store(_halves_of(words, cell), tl.join(low, high), (cell <= last_cell)[:, None])


@triton.jit
def _halves_of(words, cell):
    return (words + CELLS).to(tl.pointer_type(tl.uint64)) + 2 * cell[:, None] + tl.arange(0, 2)[None, :]


@triton.jit
def _count_below(first, second, third, limit):
    """Counts the bytes below `limit` in three words whose bytes ascend, by a binary search."""
    top = limit.to(tl.uint32) << 24
    word = tl.where(second < top, third, tl.where(first < top, second, first))
    count, is_upper = tl.where(second < top, 8, tl.where(first < top, 4, 0)), word << 16 < top
    word = tl.where(is_upper, word, word << 16)
    return count + tl.where(is_upper, 2, 0) + (word << 8 < top).to(tl.int32) + (word < top).to(tl.int32)


@triton.jit
def search_cells(
    out, sequence, values, scratch, count, hidden_length, RIGHT: tl.constexpr, STRIDE: tl.constexpr, BLOCK: tl.constexpr
):
    """Searches each value's cell, and bisects the keys that this leaves."""
    words, length = scratch.to(tl.pointer_type(tl.uint32)), reveal(hidden_length)
    index = tl.max_contiguous(tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), 1)
    inside = index < reveal(count)
    given = tl.load(values + index, inside, other=0, eviction_policy="evict_first")
    value, first_key, last_key = widen(given), widen(tl.load(sequence)), widen(tl.load(sequence + length - 1))
    bits = _ordered(given) + (1 if RIGHT else 0)
    code = _encode(words, bits)
    lower, upper = tl.split(tl.load(_halves_of(words, code >> 8)))
    rank, first, second, third = lower.to(tl.int32), (lower >> 32).to(tl.uint32), upper.to(tl.uint32), upper >> 32
    below = _count_below(first, second, third.to(tl.uint32), code & 255)
    up_to = _count_below(first, second, third.to(tl.uint32), (code & 255) + 1)
    if tl.sum((up_to > below).to(tl.int32)) > BLOCK // 5:  # so many ties suggest that values equal keys
        up_to = tl.where(_encode(words, bits - 1) != code, below, up_to)
    following = tl.load(scratch + CELLS + 4 * (code >> 8) + 4, up_to == SLOTS, other=0)
    low, to = (rank + below) * STRIDE, tl.where(up_to == SLOTS, following, rank + up_to)
    left = tl.where(to < rank + below, length, tl.minimum((to + 1) * STRIDE - 1, length)) - low
    is_past_first, is_past_last = passes(first_key, value, RIGHT), passes(last_key, value, RIGHT)
    low = tl.where(is_past_last, length, tl.where(is_past_first, low, 0))
    left = tl.where(is_past_first & (is_past_last == 0), left, 0)
    most = tl.max(left)
    if most >= CROWDED * STRIDE:
        low, left = skip_run(sequence, low, left, value, RIGHT)
        most = tl.max(left)
    has_nans = (first_key != first_key) | (last_key != last_key)  # then the order of the probes decides
    low, left = tl.where(has_nans, 0, low), tl.where(has_nans, length, left)
    found = bisect(sequence, None, 0, low, left, tl.where(has_nans, length, most), value, RIGHT)
    tl.store(out + index, found.to(out.dtype.element_ty), inside, eviction_policy="evict_first")
