"""is_all_true's Triton kernels. A fixed number of programs takes blocks in turn until one sees a zero byte.

With ALONE there is one program, which always writes `result`. Otherwise `result` starts as 1, and any may clear it.
"""

import triton
import triton.language as tl

from .._shared.triton_device import offset, position, reveal, reveal_count

# What a program knows of a zero byte.
UNSEEN = tl.constexpr(0)
SEEN_ELSEWHERE = tl.constexpr(1)
SEEN_HERE = tl.constexpr(2)


@triton.jit
def _as_bytes(pointer):
    return pointer.to(tl.pointer_type(tl.uint8))


@triton.jit
def _peek(result, lane, ALONE: tl.constexpr):
    """Loads `result` in one thread, to see whether another program has cleared it. More would contend for it."""
    if ALONE:
        return tl.full((), 1, tl.uint8)
    else:
        return tl.load(_as_bytes(result) + lane, lane == 0, other=1, volatile=True)


@triton.jit
def _knowledge(zeros, still_true):
    # The reduction tells every warp the same, as all must leave together.
    return tl.max(tl.where(zeros, SEEN_HERE, tl.where(still_true == 0, SEEN_ELSEWHERE, UNSEEN)))


@triton.jit
def _report(known, result, ALONE: tl.constexpr):
    if (known == SEEN_HERE) | ALONE:
        tl.store(_as_bytes(result), (known == UNSEEN).to(tl.uint8))


@triton.jit
def contiguous(result, data, length, ALONE: tl.constexpr, BLOCK: tl.constexpr):
    """Looks for a zero byte in contiguous memory, with 16-byte loads and the unaligned head and tail apart."""
    WORDS: tl.constexpr = BLOCK // 4
    head = -position(_as_bytes(data)) & 15
    aligned, count, tail = _as_bytes(data) + head, (reveal_count(length) - head >> 4) * 4, reveal(length) - head & 15
    edge, is_first = tl.arange(0, 16), tl.program_id(0) == 0
    before = tl.load(aligned - 1 - edge, is_first & (edge < head), other=1)
    after = tl.load(aligned + count * 4 + edge, is_first & (edge < tail), other=1)

    words, lane = aligned.to(tl.pointer_type(tl.int32)), tl.arange(0, WORDS)
    first = tl.program_id(0).to(tl.int64) * WORDS
    known = tl.full((), UNSEEN, tl.int32)
    while (first < count) & (known == UNSEEN):
        still_true, at = _peek(result, lane, ALONE), first + lane
        word = tl.load(tl.multiple_of(words + at, 16), at < count, other=-1)
        # Subtracting 1 from each byte sets a high bit that was clear only where some byte was zero.
        known = _knowledge((word - 0x01010101) & ~word & -0x7F7F7F80 != 0, still_true)
        first += tl.num_programs(0) * WORDS
    _report(tl.maximum(known, _knowledge(tl.minimum(before, after) == 0, 1)), result, ALONE)


@triton.jit
def strided(result, data, length, sizes, strides, ALONE: tl.constexpr, BLOCK: tl.constexpr):
    """Looks for a zero byte at any strides. The last block clamps its indices, which costs less than a mask."""
    TURNS: tl.constexpr = (BLOCK + 255) // 256
    lane = tl.max_contiguous(tl.arange(0, BLOCK // TURNS), 1)
    first = tl.program_id(0) * BLOCK
    known = tl.full((), UNSEEN, tl.int32)
    while (first < reveal(length)) & (known == UNSEEN):
        still_true, least = _peek(result, lane, ALONE), tl.full(lane.shape, 1, tl.uint32)
        for turn in tl.static_range(TURNS):
            index = tl.minimum(first + turn * (BLOCK // TURNS) + lane, reveal(length) - 1)
            least = tl.minimum(least, tl.load(_as_bytes(data) + offset(index, sizes, strides, 0)).to(tl.uint32))
        known = _knowledge(least == 0, still_true)
        first += tl.num_programs(0) * BLOCK
    _report(known, result, ALONE)


@triton.jit
def single(result, data):
    tl.store(_as_bytes(result), (tl.load(_as_bytes(data)) != 0).to(tl.uint8))


@triton.jit
def set_true(result):
    tl.store(_as_bytes(result), 1)
