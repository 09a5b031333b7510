"""The `cuda` backend: decides whether an index is worth building, and plans the kernels of cuda.cu."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._shared import cuda_driver
from .._shared.cuda_driver import CudaKernel
from .._shared.plans import Divisor, Launch, Plan, Signature
from .._shared.sizes import Size
from .arguments import SCRATCH, Search

SOURCE = Path(__file__).with_suffix(".cu")

_MAX_THREADS = 1024  # as in cuda.cu
_MAX_ROW_ELEMENTS = 2**30  # keys or values of one row, which the kernels with an index count in 32 bits

# Where an index pays: measured on an H100 for cells, and on an H200 for buckets.
_CELLS_PAY = (  # (min values, min keys, max keys); a search must match one
    (2**20, 2**13, _MAX_ROW_ELEMENTS),
    (3 * 2**18, 2**13, 2**24),
    (2**19, 2**16, 2**24),
    (3 * 2**17, 2**17, 2**24),
    (2**18, 2**18, 2**23),
)
_MAX_RATIOS = {1: 8, 4: 20, 64: 64}  # of keys to values, for each stride of the cells
_MIN_BUCKETED_VALUES, _MIN_BUCKETED_VALUES_PER_ROW, _MIN_BUCKETED_KEYS = 2**19, 2048, 64
_MIN_VALUES_FOR_ANY_BUCKETS = 2**21  # the minimum for a batch, or for fewer keys than _MIN_BUCKETED_KEYS
_MAX_SHARED_KEYS_PER_VALUE = 4  # more keys cost each block more to copy than its index saves

# Values that a thread searches at once.
_PLAIN_LANES, _SHORT_ROW_LANES, _BUCKETS_LANES, _CELLS_LANES = 2, 4, 8, 4
_MIN_VALUES_FOR_LANES = 132 * 2048 + 1  # more than one wave of an H100: 132 SMs of 2,048 threads
_MIN_VALUES_FOR_SHORT_ROW_LANES = 2**21
_MAX_SHORT_ROW_KEYS, _MIN_SHORT_ROW_VALUES = 128, 32
_MAX_KEYS_FOR_LANES, _MAX_BATCHED_KEYS_FOR_LANES = 2**16, 2**13  # more would not stay in L1
_WARPS_PAY = ((2048, 32), (8192, 8192))  # at most so many values, in at least so many keys

# The sizes in cuda_cdf.cuh and cuda_cells.cuh. The header's is rounded up.
_CELL_WORDS, _HEADER_WORDS = 4, 3096
_KNOTS_BYTES, _CODES_BYTES = 3 * 1026 * 4, 32 * 480 * 4

_ELEMENTS = {
    torch.float16: "kbench::Half",
    torch.bfloat16: "kbench::BFloat16",
    torch.float32: "float",
    torch.float64: "double",
    torch.uint8: "unsigned char",
    torch.int8: "signed char",
    torch.int16: "short",
    torch.int32: "int",
    torch.int64: "long long",
}


class Card(NamedTuple):
    """The properties of a GPU that a plan depends on."""

    multiprocessors: int
    shared_bytes: int  # the shared memory that one block may have


def try_out(device: torch.device) -> None:
    """Builds and loads the plain search kernel, and so raises if NVRTC does not suit this GPU or its driver."""
    gpu = torch.cuda.current_device() if device.index is None else device.index
    cuda_driver.load(SOURCE, "kbench::search_plainly<float, int, false, false, 1>", gpu)


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    gpu: Any = torch.cuda.get_device_properties(signature.device)
    card = Card(gpu.multi_processor_count, gpu.shared_memory_per_block_optin)
    return plan_for(card, Search.of(signature, sizes), signature.dtype)


def plan_for(card: Card, search: Search, dtype: torch.dtype) -> Plan:
    """Plans a search through an index if that pays and fits, and otherwise a binary search."""
    if search.has_sorter or not _fits_32_bits(search):
        return _plain(search, dtype)
    return _with_buckets(card, search, dtype) or _with_cells(card, search, dtype) or _plain(search, dtype)


def _buckets_pay(search: Search) -> bool:
    if search.values < _MIN_BUCKETED_VALUES or search.per_row < _MIN_BUCKETED_VALUES_PER_ROW:
        return False
    return search.values >= _MIN_VALUES_FOR_ANY_BUCKETS or (search.rows == 1 and search.length >= _MIN_BUCKETED_KEYS)


def _fits_32_bits(search: Search) -> bool:
    """Whether the kernels with an index can count this search's keys, values and warps in 32 bits."""
    return search.length <= _MAX_ROW_ELEMENTS and search.per_row <= _MAX_ROW_ELEMENTS and search.values <= 2**36


def _kernel(name: str, dtype: torch.dtype, *parameters: object, threads: int, shared_bytes: int = 0) -> CudaKernel:
    arguments = ", ".join([_ELEMENTS[dtype], *(str(each).lower() for each in parameters)])
    return CudaKernel(SOURCE, f"kbench::{name}<{arguments}>", threads, shared_bytes)


def _plain(search: Search, dtype: torch.dtype) -> Plan:
    """Plans a binary search: by a warp for each of a few values, or else by a thread for one or several."""
    is_wide = search.values > _MAX_ROW_ELEMENTS or search.keys >= 2**31
    parameters = ("long long" if is_wide else "int", bool(search.right), search.has_sorter)
    arguments = (*search.as_arguments(), Divisor(Size(1) if is_wide else search.per_row))
    if any(search.values <= values and search.length >= keys for values, keys in _WARPS_PAY):
        kernel = _kernel("search_by_warps", dtype, *parameters, threads=128)
        return Plan([Launch(kernel, arguments, [search.values.per(128 // 32)])])
    lanes, threads = _lanes_and_threads(search, is_wide)
    kernel = _kernel("search_plainly", dtype, *parameters, lanes, threads=threads)
    return Plan([Launch(kernel, arguments, [search.values.per(threads * lanes)])])


def _lanes_and_threads(search: Search, is_wide: bool) -> tuple[int, int]:
    """Returns how many values each thread of a binary search interleaves, and how many threads a block has."""
    has_many = search.values >= _MIN_VALUES_FOR_SHORT_ROW_LANES and search.per_row >= _MIN_SHORT_ROW_VALUES
    if has_many and search.length <= _MAX_SHORT_ROW_KEYS and not is_wide:  # 64-bit indices would spill
        return _SHORT_ROW_LANES, 64
    fits_l1 = search.length <= (_MAX_KEYS_FOR_LANES if search.rows == 1 else _MAX_BATCHED_KEYS_FOR_LANES)
    if search.values >= _MIN_VALUES_FOR_LANES and fits_l1:
        return _PLAIN_LANES, 128
    # Small blocks spread few values over more multiprocessors. Large ones keep a row's values on one L1 cache.
    if search.values < 2**17:
        return 1, 128
    prefers_small_blocks = search.per_row < 1024 or (search.rows == 1 and search.values < 2**18)
    return 1, 256 if prefers_small_blocks else _MAX_THREADS


def _with_buckets(card: Card, search: Search, dtype: torch.dtype) -> Plan | None:
    """Plans a search through an index in shared memory. Returns None if it would not pay or fit."""
    if not _buckets_pay(search):
        return None
    length, key_bytes, is_batched = search.length, max(dtype.itemsize, 4), search.rows > 1
    per_block = min(search.per_row.next_power_of_two(), max(search.values.next_power_of_two() // 128, 4096))
    threads = 256 if is_batched and search.rows >= 4 * card.multiprocessors and length <= 8192 else _MAX_THREADS
    words_per_thread = 1 if length <= threads else 3 if length <= 4 * threads else 7
    table_bytes = 4 * (32 + words_per_thread * threads)
    room = min((card.shared_bytes - table_bytes) // key_bytes, _MAX_SHARED_KEYS_PER_VALUE * per_block, 2**16 - 1)
    if length > room:
        return None
    shared_bytes = table_bytes + min(length.next_power_of_two(), room) * key_bytes
    parameters = (bool(search.right), _BUCKETS_LANES)
    kernel = _kernel("search_buckets", dtype, *parameters, threads=threads, shared_bytes=shared_bytes)
    arguments = (*search.as_arguments(), search.rows, words_per_thread)
    if threads < _MAX_THREADS:
        return Plan([Launch(kernel, arguments, [search.rows])])
    return Plan([Launch(kernel, arguments, [search.values.per(threads)], card.multiprocessors)])


def _with_cells(card: Card, search: Search, dtype: torch.dtype) -> Plan | None:
    """Plans a search through an index in scratch memory. Returns None for a batch, or if it would not pay or fit."""
    fits = card.shared_bytes >= _KNOTS_BYTES + _CODES_BYTES
    pays = any(search.values >= values and fewest <= search.length <= most for values, fewest, most in _CELLS_PAY)
    if not (fits and pays and (stride := search.stride_of_cells(_MAX_RATIOS))):
        return None
    cells = search.cells(stride)
    arguments = (*search.as_arguments(), SCRATCH, cells, stride)
    fill = _kernel("fill_cells", dtype, threads=_MAX_THREADS, shared_bytes=_KNOTS_BYTES + _CODES_BYTES)
    parameters = (bool(search.right), _CELLS_LANES)
    find = _kernel("search_cells", dtype, *parameters, threads=_MAX_THREADS, shared_bytes=_KNOTS_BYTES)
    launches = [
        Launch(fill, arguments, [search.length.per(_MAX_THREADS * stride)], card.multiprocessors),
        Launch(find, arguments, [search.values.per(_MAX_THREADS)], card.multiprocessors),
    ]
    return Plan(launches, [Size(_HEADER_WORDS + _CELL_WORDS), *[cells] * _CELL_WORDS])
