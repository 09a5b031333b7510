"""is_all_true's Triton kernels. A fixed number of programs takes blocks in turn until one sees a zero byte.

With `alone`, a single program decides and `result` starts unset. Otherwise it starts as 1, and is cleared.
"""

import triton
import triton.language as tl

from .._shared.triton_device import offset, reveal, reveal_count


@triton.jit
def _settled(zeros, result, alone):
    """Whether this program or another has seen a zero.

    Warps may read `result` at different moments, so it goes through the reduction: all must leave together.
    """
    still_true = tl.load(result, mask=alone == 0, other=1, volatile=True)
    return tl.max((zeros | (still_true == 0)).to(tl.int32)) != 0


@triton.jit
def _report(found, result, alone):
    if found | alone:
        tl.store(result, 1 - found.to(tl.uint8))


@triton.jit
def contiguous(result, aligned, head, vectors, tail, hidden_alone, WORDS: tl.constexpr):
    """`head` bytes lie before the 16-byte boundary `aligned`, and `tail` after the whole vectors."""
    alone = reveal(hidden_alone) != 0
    count = reveal_count(vectors) * 4
    lane = tl.arange(0, 16)
    before = tl.load(aligned - 1 - lane, lane < reveal(head), other=1)
    after = tl.load(aligned + count * 4 + lane, lane < reveal(tail), other=1)
    found = tl.min(tl.minimum(before, after)) == 0

    words = aligned.to(tl.pointer_type(tl.int32))
    first = tl.program_id(0).to(tl.int64) * WORDS
    while (first < count) & (found == 0):
        at = first + tl.arange(0, WORDS)
        word = tl.load(words + at, at < count, other=-1)
        # Subtracting 1 from each byte sets a high bit that was clear only where some byte was zero.
        found = _settled((word - 0x01010101) & ~word & -0x7F7F7F80 != 0, result, alone)
        first += tl.num_programs(0) * WORDS
    _report(found, result, alone)


@triton.jit
def strided(result, data, length, sizes, strides, hidden_alone, BLOCK: tl.constexpr):
    alone = reveal(hidden_alone) != 0
    first = tl.program_id(0) * BLOCK
    found = first < 0
    while (first < reveal(length)) & (found == 0):
        index = first + tl.arange(0, BLOCK)
        byte = tl.load(data + offset(index, sizes, strides, 0), index < reveal(length), other=1)
        found = _settled(byte == 0, result, alone)
        first += tl.num_programs(0) * BLOCK
    _report(found, result, alone)
