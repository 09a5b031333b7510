"""The `triton` and `interpret` backends. The thresholds and launch configurations were tuned on Hopper."""

from collections.abc import Sequence
from typing import Any

from .._shared import loop
from .._shared.plans import Divisor, Launch, Plan, Signature
from .._shared.sizes import Size
from .._shared.triton_device import INTERPRETED
from .._shared.triton_host import TritonKernel
from . import triton_device as kernels
from . import triton_device_cells as cells
from .arguments import OUT, SCRATCH, SEQUENCE, SORTER, VALUES, Search

MIN_INDEXED_VALUES = 3 * 2**18
_MAX_BUCKETED_KEYS = 2**14  # cells are faster for more
_MIN_BUCKETED_KEYS = 32  # a binary search of fewer is as fast
_MAX_RATIOS = {1: 4, 4: 20, 64: 64}  # of keys to values, for each stride of the cells
_MIN_BUCKETS = _INTERPRETED_BLOCK = 4096
_FEW_VALUES = 2**17  # fewer get small blocks, to occupy more multiprocessors
_SHORT_KEYS, _LONG_KEYS = 2**13, 2**17  # L1 holds many rows of the first length, and about one of the second


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    search = Search.of(signature, sizes)
    is_wide = search.values > loop.MAX_INDEX_ELEMENTS or search.keys > loop.MAX_INDEX_ELEMENTS
    has_many = not (is_wide or search.has_sorter) and search.values >= MIN_INDEXED_VALUES
    if has_many and search.length > _MAX_BUCKETED_KEYS and (stride := search.stride_of_cells(_MAX_RATIOS)):
        return _with_cells(search, stride)
    if has_many and search.rows == 1 and _MIN_BUCKETED_KEYS <= search.length <= _MAX_BUCKETED_KEYS:
        return _with_buckets(search)
    if search.values < _FEW_VALUES:
        block, threads = 128, 128
    elif search.length <= _SHORT_KEYS:
        block, threads = 512, 256
    else:  # large blocks keep each L1 cache on one row
        block, threads = 2048 if search.rows > 1 and search.length <= _LONG_KEYS else 1024, 1024
    counts = (search.values, search.length, search.per_row if is_wide else Divisor(search.per_row))
    arguments = (OUT, SEQUENCE, VALUES, SORTER, *counts, bool(search.right), is_wide)
    return Plan([_launch(kernels.search, search.values, block, threads, *arguments)])


def _with_buckets(search: Search) -> Plan:
    length, values = search.length, search.values
    buckets = Size(max(length.next_power_of_two(), _MIN_BUCKETS))
    find = _launch(kernels.find_buckets, buckets, 512, 256, SCRATCH, SEQUENCE, length, buckets)
    block, threads = (256, 64) if length <= _SHORT_KEYS else (512, 128)
    arguments = (OUT, SEQUENCE, VALUES, SCRATCH, values, length, buckets, bool(search.right))
    look_up = _launch(kernels.search_buckets, values, block, threads, *arguments)
    return Plan([find, look_up], [buckets, Size(kernels.HEADER.value + 1)])


def _with_cells(search: Search, stride: int) -> Plan:
    length, values = search.length, search.values
    most_cells = search.cells(stride)
    fit = Launch(TritonKernel(cells.fit_cdf, 1024), (SCRATCH, SEQUENCE, length, most_cells))
    chunks = length.per(cells.CHUNK.value * stride)
    fill = Launch(TritonKernel(cells.fill_cells, 128), (SCRATCH, SEQUENCE, length, stride, 256), [chunks])
    arguments = (OUT, SEQUENCE, VALUES, SCRATCH, values, length, bool(search.right), stride)
    look_up = _launch(cells.search_cells, values, 128, 32, *arguments)  # one warp, so no barriers
    return Plan([fit, fill, look_up], [Size(cells.CELLS.value + 4), *[most_cells] * 4])


def _launch(kernel: Any, count: Size, block: int, threads: int, *arguments: Any) -> Launch:
    block = _INTERPRETED_BLOCK if INTERPRETED else block  # the interpreter's cost is per program
    return Launch(TritonKernel(kernel, threads), (*arguments, block), [count.per(block)])
