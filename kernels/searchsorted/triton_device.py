"""searchsorted's Triton kernels. The search probes exactly where torch does, which decides the answer among NaNs."""

import triton
import triton.language as tl

from .._shared.triton_device import divide, reveal, reveal_count, widen


@triton.jit
def search(
    out, sequence, values, sorter, count, length, per_row, steps,
    RIGHT: tl.constexpr, WIDE: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """`count` values in rows of `per_row`, each row with a sequence of `length`. WIDE indexes in 64 bits."""
    INDEX: tl.constexpr = tl.int64 if WIDE else tl.int32
    # Neighbouring threads take neighbouring values, which are the likeliest to probe the same places.
    index = tl.max_contiguous(tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK), 1)
    inside = index < reveal_count(count).to(INDEX)
    if WIDE:
        row = index // reveal_count(per_row)
    else:
        row, _ = divide(index, per_row)
    size = reveal_count(length).to(INDEX)
    start = row * size

    value = widen(tl.load(values + index, inside, other=0))
    low = start
    left = tl.where(inside, size, 0)  # the answer lies from `low` to `low + left`
    remaining = reveal(steps)
    while remaining > 0:
        searching = left > 0
        at = low + (left >> 1)
        if sorter is None:
            middle = widen(tl.load(sequence + at, searching))
        else:
            middle = widen(tl.load(sequence + start + tl.load(sorter + at, searching), searching))
        stays = middle > value if RIGHT else middle >= value
        past = searching & (stays == 0)
        low = tl.where(past, at + 1, low)
        left = (left - past.to(INDEX)) >> 1
        remaining -= 1
    tl.store(out + index, (low - start).to(out.dtype.element_ty), inside)


@triton.jit
def any_outside(result, sorter, count, length, BLOCK: tl.constexpr):
    """One program. Read as unsigned, a negative index is too large as well."""
    highest = tl.zeros((BLOCK,), tl.uint64)
    start = 0
    while start < reveal(count):
        at = start + tl.arange(0, BLOCK)
        highest = tl.maximum(highest, tl.load(sorter + at, at < reveal(count), other=0).to(tl.uint64, bitcast=True))
        start += BLOCK
    tl.store(result, tl.max((highest >= reveal(length).to(tl.uint64)).to(tl.int32)))
