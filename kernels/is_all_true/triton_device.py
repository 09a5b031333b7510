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
def _knowledge(zeros, result, alone):
    # Warps may read `result` at different moments, so it goes through the reduction: all must leave together.
    still_true = tl.load(result, mask=alone == 0, other=1, volatile=True)
    return tl.max(tl.where(zeros, SEEN_HERE, tl.where(still_true == 0, SEEN_ELSEWHERE, UNSEEN)))


@triton.jit
def _report(known, result, alone):
    # Were every program to store, queueing at that one address would cost more than stopping early saves.
    if (known == SEEN_HERE) | alone:
        tl.store(result, (known == UNSEEN).to(tl.uint8))


@triton.jit
def contiguous(result, aligned, head, vectors, tail, hidden_alone, WORDS: tl.constexpr):
    """`head` bytes lie before the 16-byte boundary `aligned`, and `tail` after the whole vectors."""
    alone = reveal(hidden_alone) != 0
    count = reveal_count(vectors) * 4
    lane = tl.arange(0, 16)
    before = tl.load(aligned - 1 - lane, lane < reveal(head), other=1)
    after = tl.load(aligned + count * 4 + lane, lane < reveal(tail), other=1)
    known = tl.max(tl.where((tl.minimum(before, after) == 0) & (tl.program_id(0) == 0), SEEN_HERE, UNSEEN))

    words = aligned.to(tl.pointer_type(tl.int32))
    first = tl.program_id(0).to(tl.int64) * WORDS
    while (first < count) & (known == UNSEEN):
        at = first + tl.arange(0, WORDS)
        word = tl.load(words + at, at < count, other=-1)
        # Subtracting 1 from each byte sets a high bit that was clear only where some byte was zero.
        known = _knowledge((word - 0x01010101) & ~word & -0x7F7F7F80 != 0, result, alone)
        first += tl.num_programs(0) * WORDS
    _report(known, result, alone)


@triton.jit
def strided(result, data, length, sizes, strides, hidden_alone, BLOCK: tl.constexpr):
    alone = reveal(hidden_alone) != 0
    first = tl.program_id(0) * BLOCK
    known = tl.full((), UNSEEN, tl.int32)
    while (first < reveal(length)) & (known == UNSEEN):
        index = first + tl.arange(0, BLOCK)
        byte = tl.load(data + offset(index, sizes, strides, 0), index < reveal(length), other=1)
        known = _knowledge(byte == 0, result, alone)
        first += tl.num_programs(0) * BLOCK
    _report(known, result, alone)
