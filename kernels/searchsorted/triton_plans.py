"""The `triton` and `interpret` backends."""

from collections.abc import Sequence

from .._shared import loop
from .._shared.plans import Divisor, Launch, Plan, Signature
from .._shared.sizes import Size
from .._shared.triton_device import INTERPRETED
from .._shared.triton_host import TritonKernel
from . import triton_device as kernels
from .arguments import OUT, SCRATCH, SEQUENCE, SORTER, VALUES, Search

BUCKETS_FROM = 3 * 2**18  # values
_SHORTEST = 32  # keys. Fewer are bisected as fast.
_VALUES_PER_BUCKET, _LEAST_BUCKETS, _MOST_BUCKETS = 4, 1024, 2**22
_CACHED_UP_TO = 2**17  # keys
_FEW_VALUES = 2**17  # are spread over the chip

# Blocks and threads. The interpreter's cost is per program.
_PLAIN, _SPREAD, _LONG_ROWS, _FINDING = (512, 256), (128, 128), (2048, 1024), (512, 256)
_CACHED, _UNCACHED = (256, 64), (512, 256)  # more searches in flight would push each other's keys out of the cache
if INTERPRETED:
    _PLAIN = _SPREAD = _LONG_ROWS = _FINDING = _CACHED = _UNCACHED = (4096, 128)


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    search = Search.of(signature, sizes)
    is_wide = search.values > loop.INDEX_LIMIT or search.keys > loop.INDEX_LIMIT
    has_many = not (is_wide or search.has_sorter) and search.values >= BUCKETS_FROM
    if has_many and search.rows == 1 and search.length >= _SHORTEST:
        return _with_buckets(search)
    block, threads = _SPREAD if search.values < _FEW_VALUES else _PLAIN
    if search.values >= BUCKETS_FROM and search.per_row >= 2048 and search.length > 4096:
        block, threads = _LONG_ROWS  # so that a cache serves few sequences at a time
    counts = (search.values, search.length, search.per_row if is_wide else Divisor(search.per_row))
    arguments = (OUT, SEQUENCE, VALUES, SORTER, *counts, bool(search.right), is_wide, block)
    return Plan([Launch(TritonKernel(kernels.search, threads), arguments, [search.values.per(block)])])


def _with_buckets(search: Search) -> Plan:
    is_cached = search.length <= _CACHED_UP_TO
    wanted = search.length.next_power_of_two() * (1 if is_cached else 2)
    wanted = min(wanted, search.values.next_power_of_two() // _VALUES_PER_BUCKET)
    block, threads = _FINDING
    buckets = Size(max(min(wanted, _MOST_BUCKETS), _LEAST_BUCKETS, block))
    find = Launch(
        TritonKernel(kernels.find_buckets, threads),
        (SCRATCH, SEQUENCE, search.length, buckets, block),
        [buckets.per(block)],
    )
    block, threads = _CACHED if is_cached else _UNCACHED
    arguments = (OUT, SEQUENCE, VALUES, SCRATCH, search.values, search.length, buckets, bool(search.right), block)
    look_up = Launch(TritonKernel(kernels.search_buckets, threads), arguments, [search.values.per(block)])
    return Plan([find, look_up], [buckets, Size(kernels.HEADER.value + 1)])
