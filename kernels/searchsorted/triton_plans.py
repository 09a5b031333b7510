"""The `triton` and `interpret` backends. The shapes of the launches were chosen on Hopper."""

from collections.abc import Sequence
from typing import Any

from .._shared import loop
from .._shared.plans import Divisor, Launch, Plan, Signature
from .._shared.sizes import Size
from .._shared.triton_device import INTERPRETED
from .._shared.triton_host import TritonKernel
from . import triton_device as kernels
from .arguments import OUT, SCRATCH, SEQUENCE, SORTER, VALUES, Search

BUCKETS_FROM = 3 * 2**18  # values
_SHORTEST = 32  # keys. Fewer are bisected as fast.
_VALUES_PER_BUCKET, _LEAST_BUCKETS, _MOST_BUCKETS = 4, 4096, 2**22
_FEW_VALUES = 2**17  # are spread over the chip
_SHORT, _LONG = 2**13, 2**17  # keys: they fit a multiprocessor's cache many times, or not at all


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    search = Search.of(signature, sizes)
    is_wide = search.values > loop.INDEX_LIMIT or search.keys > loop.INDEX_LIMIT
    has_many = not (is_wide or search.has_sorter) and search.values >= BUCKETS_FROM
    if has_many and search.rows == 1 and search.length >= _SHORTEST:
        return _with_buckets(search)
    if search.values < _FEW_VALUES:
        block, threads = 128, 128
    elif search.length <= _SHORT:
        block, threads = 512, 256
    else:  # a cache then serves few sequences and few searches at a time
        block, threads = 2048 if search.rows > 1 and search.length <= _LONG else 1024, 1024
    counts = (search.values, search.length, search.per_row if is_wide else Divisor(search.per_row))
    arguments = (OUT, SEQUENCE, VALUES, SORTER, *counts, bool(search.right), is_wide)
    return Plan([_launch(kernels.search, search.values, block, threads, *arguments)])


def _with_buckets(search: Search) -> Plan:
    length, values = search.length, search.values
    wanted = length.next_power_of_two() * (2 if length > _LONG else 1)
    count = max(min(wanted, values.next_power_of_two() // _VALUES_PER_BUCKET, _MOST_BUCKETS), _LEAST_BUCKETS)
    buckets, guesses = Size(count), length > 2 * count
    find = _launch(kernels.find_buckets, buckets, 512, 256, SCRATCH, SEQUENCE, length, buckets)
    block, threads = (256, 64) if length <= _SHORT else (512, 128 if length <= _LONG else 256)
    arguments = (OUT, SEQUENCE, VALUES, SCRATCH, values, length, buckets, bool(search.right), guesses)
    look_up = _launch(kernels.search_buckets, values, block, threads, *arguments)
    return Plan([find, look_up], [buckets, Size(kernels.HEADER.value + 1)])


def _launch(kernel: Any, count: Size, block: int, threads: int, *arguments: Any) -> Launch:
    block = _LEAST_BUCKETS if INTERPRETED else block  # the interpreter's cost is per program
    return Launch(TritonKernel(kernel, threads), (*arguments, block), [count.per(block)])
