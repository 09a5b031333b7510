"""The `cuda` backend: decides whether an index is worth building, and plans the kernels of cuda.cu."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._shared import cuda_driver
from .._shared.cuda_driver import CudaKernel
from .._shared.plans import Launch, Plan, Signature
from .._shared.sizes import Size
from .arguments import SCRATCH, Search

SOURCE = Path(__file__).with_suffix(".cu")

# Where an index began to pay on an H200.
MIN_INDEXED_VALUES = 2**19
MIN_INDEXED_VALUES_PER_ROW = 2048
_MIN_INDEXED_KEYS = 64
_MIN_VALUES_FOR_ANY_INDEX = 2**21  # what a batch needs, and a sequence of fewer than _MIN_INDEXED_KEYS
_MAX_KEYS_PER_VALUE = 64  # a longer sequence costs more to sample than its index saves
_MAX_SHARED_KEYS_PER_VALUE = 4  # the same for the keys that every block copies

_MAX_THREADS = 1024  # as in cuda.cu
_MAX_ROW_ELEMENTS = 2**30  # keys or values of one row, which the indexed kernel counts in 32 bits

# The depth of an index is its number of levels of samples: 0 if shared memory holds the whole sequence.
_LANES = (8, 2, 2)  # values that a thread searches at once, at depths 0, 1 and 2
_SAMPLES_BYTES = (2**17, 2**15)  # shared memory at depths 1 and 2; the rest stays cache for the loads in flight
_MAX_KEYS_PER_SAMPLE_AT_DEPTH_1 = 64
_KEYS_PER_SAMPLE = 96  # at the bottom of two levels
_SAMPLE_THREADS = 256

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
    cuda_driver.load(SOURCE, "kbench::search_plainly<float, unsigned>", gpu)


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    gpu: Any = torch.cuda.get_device_properties(signature.device)
    card = Card(gpu.multi_processor_count, gpu.shared_memory_per_block_optin)
    return plan_for(card, Search.of(signature, sizes), signature.dtype)


def plan_for(card: Card, search: Search, dtype: torch.dtype) -> Plan:
    """Plans a search through an index if that pays and fits, and otherwise a binary search."""
    if _index_pays(search) and _fits_32_bits(search):
        return _indexed(card, search, dtype) or _plain(search, dtype)
    return _plain(search, dtype)


def _index_pays(search: Search) -> bool:
    if search.has_sorter or search.values < MIN_INDEXED_VALUES or search.per_row < MIN_INDEXED_VALUES_PER_ROW:
        return False
    return search.values >= _MIN_VALUES_FOR_ANY_INDEX or (search.rows == 1 and search.length >= _MIN_INDEXED_KEYS)


def _fits_32_bits(search: Search) -> bool:
    """Whether the indexed kernel can count this search's keys, values and warps in 32 bits."""
    return search.length <= _MAX_ROW_ELEMENTS and search.per_row <= _MAX_ROW_ELEMENTS and search.values <= 2**36


def _plain(search: Search, dtype: torch.dtype) -> Plan:
    """Plans a binary search with one thread for each value."""
    # Small blocks spread few values over more multiprocessors. Large ones keep a row's values on one L1 cache.
    threads = 128 if search.values < 2**17 else 256 if search.per_row < 1024 else _MAX_THREADS
    index = "unsigned" if search.values < 2**31 and search.keys < 2**31 else "unsigned long long"
    kernel = CudaKernel(SOURCE, f"kbench::search_plainly<{_ELEMENTS[dtype]}, {index}>", threads)
    return Plan([Launch(kernel, search.as_arguments(), [search.values.per(threads)])])


def _indexed(card: Card, search: Search, dtype: torch.dtype) -> Plan | None:
    """Plans a search through an index in shared memory. Returns None if the sequence is too long for one to pay."""
    length, key_bytes, is_batched = search.length, max(dtype.itemsize, 4), search.rows > 1
    per_row = search.per_row.next_power_of_two()
    per_block = min(per_row, max(search.values.next_power_of_two() // 128, 4096))
    threads = 256 if is_batched and search.rows >= 4 * card.multiprocessors and length <= 8192 else _MAX_THREADS
    words_per_thread = 1 if length <= threads else 3 if length <= 4 * threads else 7
    table_bytes = 4 * (32 + words_per_thread * threads)
    room = min((card.shared_bytes - table_bytes) // key_bytes, _MAX_SHARED_KEYS_PER_VALUE * per_block, 2**16 - 1)
    if length <= room:
        depth, capacity = 0, min(length.next_power_of_two(), room)
    elif is_batched or length > _MAX_KEYS_PER_VALUE * per_row:
        return None
    else:
        capacities = [min(room, each // key_bytes) // 32 * 32 for each in _SAMPLES_BYTES]
        depth = 1 if length <= _MAX_KEYS_PER_SAMPLE_AT_DEPTH_1 * capacities[0] else 2
        capacity = capacities[depth - 1]
    keys_per_sample = _KEYS_PER_SAMPLE * (2 if depth == 2 and length > 2**27 else 1)

    element, lanes = _ELEMENTS[dtype], _LANES[depth]
    name = f"kbench::search_indexed<{element}, {'true' if search.right else 'false'}, {depth}, {lanes}>"
    arguments = (
        *search.as_arguments(),
        search.rows,
        words_per_thread,
        SCRATCH if depth else 0,
        capacity,
        keys_per_sample,
    )
    kernel = CudaKernel(SOURCE, name, threads, table_bytes + capacity * key_bytes)
    if threads < _MAX_THREADS:
        find = Launch(kernel, arguments, [search.rows])
    else:
        find = Launch(kernel, arguments, [search.values.per(threads)], card.multiprocessors)
    if not depth:
        return Plan([find])
    samples = Size(capacity) if depth == 1 else length.per(keys_per_sample)
    scratch = [samples, Size(5 * capacity + 8)]  # as `Levels` in cuda_samples.cuh lays it out
    sample = CudaKernel(SOURCE, f"kbench::sample<{element}, {depth}>", _SAMPLE_THREADS)
    return Plan([Launch(sample, arguments, [samples.per(_SAMPLE_THREADS)]), find], scratch, dtype)
