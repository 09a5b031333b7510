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
INDEX_FROM, INDEX_FROM_PER_ROW = 2**19, 2048  # values
_ANY_INDEX_FROM, _SHORTEST = 2**21, 64  # the values that a batch needs, or a sequence of fewer keys
_KEYS_PER_VALUE = 64  # a longer sequence costs more to sample than its index saves
_SHARED_KEYS_PER_VALUE = 4  # the same for the keys that every block copies

_MOST_THREADS = 1024  # as in cuda.cu
_LONGEST = 2**30
_LANES = (8, 2, 2)  # by the depth
_SAMPLES_BYTES = (2**17, 2**15)  # by the depth. The rest is left to the cache, which holds the loads in flight.
_ONE_LEVEL_UP_TO = 64  # keys for each sample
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
    multiprocessors: int
    shared_bytes: int  # the most that a block may have


def try_out(device: torch.device) -> None:
    """Builds and loads the usual kernel."""
    gpu = torch.cuda.current_device() if device.index is None else device.index
    cuda_driver.load(SOURCE, "kbench::search_plainly<float, unsigned>", gpu)


def plan(signature: Signature, sizes: Sequence[Size]) -> Plan:
    gpu: Any = torch.cuda.get_device_properties(signature.device)
    card = Card(gpu.multi_processor_count, gpu.shared_memory_per_block_optin)
    return plan_for(card, Search.of(signature, sizes), signature.dtype)


def plan_for(card: Card, search: Search, dtype: torch.dtype) -> Plan:
    has_many = not search.has_sorter and search.values >= INDEX_FROM and search.per_row >= INDEX_FROM_PER_ROW
    pays = has_many and (search.values >= _ANY_INDEX_FROM or (search.rows == 1 and search.length >= _SHORTEST))
    fits = pays and search.length <= _LONGEST and search.per_row <= _LONGEST and search.values <= 2**36
    return (fits and _indexed(card, search, dtype)) or _plain(search, dtype)


def _plain(search: Search, dtype: torch.dtype) -> Plan:
    # Few values are spread over the chip. Of many, those of one row stay together and share a cache.
    threads = 128 if search.values < 2**17 else 256 if search.per_row < 1024 else _MOST_THREADS
    index = "unsigned" if search.values < 2**31 and search.keys < 2**31 else "unsigned long long"
    kernel = CudaKernel(SOURCE, f"kbench::search_plainly<{_ELEMENTS[dtype]}, {index}>", threads)
    return Plan([Launch(kernel, search.as_arguments(), [search.values.per(threads)])])


def _indexed(card: Card, search: Search, dtype: torch.dtype) -> Plan | None:
    length, key_bytes, is_batched = search.length, max(dtype.itemsize, 4), search.rows > 1
    per_row = search.per_row.next_power_of_two()
    per_block = min(per_row, max(search.values.next_power_of_two() // 128, 4096))
    threads = 256 if is_batched and search.rows >= 4 * card.multiprocessors and length <= 8192 else _MOST_THREADS
    words_per_thread = 1 if length <= threads else 3 if length <= 4 * threads else 7
    table_bytes = 4 * (32 + words_per_thread * threads)
    room = min((card.shared_bytes - table_bytes) // key_bytes, _SHARED_KEYS_PER_VALUE * per_block, 2**16 - 1)
    if length <= room:
        depth, capacity = 0, min(length.next_power_of_two(), room)
    elif is_batched or length > _KEYS_PER_VALUE * per_row:
        return None
    else:
        capacities = [min(room, each // key_bytes) // 32 * 32 for each in _SAMPLES_BYTES]
        depth = 1 if length <= _ONE_LEVEL_UP_TO * capacities[0] else 2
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
    if threads < _MOST_THREADS:
        find = Launch(kernel, arguments, [search.rows])
    else:
        find = Launch(kernel, arguments, [search.values.per(threads)], card.multiprocessors)
    if not depth:
        return Plan([find])
    samples = Size(capacity) if depth == 1 else length.per(keys_per_sample)
    scratch = [samples, Size(5 * capacity + 8)]  # as `Levels` lays it out
    sample = CudaKernel(SOURCE, f"kbench::sample<{element}, {depth}>", _SAMPLE_THREADS)
    return Plan([Launch(sample, arguments, [samples.per(_SAMPLE_THREADS)]), find], scratch, dtype)
