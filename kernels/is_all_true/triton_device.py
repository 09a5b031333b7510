"""is_all_true's Triton kernels. A fixed number of programs takes blocks in turn until one sees a zero byte.

With `alone`, a single program decides and `result` starts unset. Otherwise it starts as 1, and is cleared.
"""

import triton
import triton.language as tl

from .._shared.triton_device import offset, reveal, reveal_count

# What a program knows of a zero byte.
UNSEEN = tl.constexpr(0)
SEEN_ELSEWHERE = tl.constexpr(1)
SEEN_HERE = tl.constexpr(2)


@triton.jit
def _as_bytes(pointer):
    return pointer.to(tl.pointer_type(tl.uint8))


@triton.jit
def _peek(result, alone, lane):
    """One thread reads `result`: were all to, they would queue at that address."""
    return tl.load(_as_bytes(result) + lane, (lane == 0) & (lane == alone), other=1, volatile=True)


@triton.jit
def _knowledge(zeros, still_true):
    # The reduction tells every warp the same, as all must leave together.
    return tl.max(tl.where(zeros, SEEN_HERE, tl.where(still_true == 0, SEEN_ELSEWHERE, UNSEEN)))


@triton.jit
def _report(known, result, alone):
    if (known == SEEN_HERE) | (alone != 0):
        tl.store(_as_bytes(result), (known == UNSEEN).to(tl.uint8))


@triton.jit
def contiguous(result, data, head, vectors, tail, hidden_alone, WORDS: tl.constexpr, EVICTION: tl.constexpr):
    """`head` bytes lie before the first 16-byte boundary, and `tail` after the whole vectors."""
    alone, aligned, count = reveal(hidden_alone), _as_bytes(data) + reveal(head), reveal_count(vectors) * 4
    known = tl.full((), UNSEEN, tl.int32)
    if (tl.program_id(0) == 0) & (reveal(head) + reveal(tail) > 0):
        edge = tl.arange(0, 16)
        before = tl.load(aligned - 1 - edge, edge < reveal(head), other=1)
        after = tl.load(aligned + count * 4 + edge, edge < reveal(tail), other=1)
        known = tl.max(tl.where(tl.minimum(before, after) == 0, SEEN_HERE, UNSEEN))

    words, lane = aligned.to(tl.pointer_type(tl.int32)), tl.arange(0, WORDS)
    first = tl.program_id(0).to(tl.int64) * WORDS
    while (first < count) & (known == UNSEEN):
        still_true, at = _peek(result, alone, lane), first + lane
        word = tl.load(tl.multiple_of(words + at, 16), at < count, other=-1, eviction_policy=EVICTION)
        # Subtracting 1 from each byte sets a high bit that was clear only where some byte was zero.
        known = _knowledge((word - 0x01010101) & ~word & -0x7F7F7F80 != 0, still_true)
        first += tl.num_programs(0) * WORDS
    _report(known, result, alone)


@triton.jit
def strided(result, data, length, sizes, strides, hidden_alone, BLOCK: tl.constexpr):
    alone, lane = reveal(hidden_alone), tl.arange(0, BLOCK)
    first = tl.program_id(0) * BLOCK
    known = tl.full((), UNSEEN, tl.int32)
    while (first < reveal(length)) & (known == UNSEEN):
        still_true, index = _peek(result, alone, lane), first + lane
        byte = tl.load(_as_bytes(data) + offset(index, sizes, strides, 0), index < reveal(length), other=1)
        known = _knowledge(byte == 0, still_true)
        first += tl.num_programs(0) * BLOCK
    _report(known, result, alone)


@triton.jit
def set_true(result):
    tl.store(_as_bytes(result), 1)
