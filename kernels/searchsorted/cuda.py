"""The `cuda` backend: decides whether a tree is worth building, and launches the kernels of cuda.cu."""

from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._shared import cuda_driver
from .._shared.cuda_driver import Grid, Kernel, launcher
from .._shared.torch_internals import allocator
from .rules import SCREENED_UP_TO, Screen

SOURCE = Path(__file__).with_suffix(".cu")

# Where a tree began to pay on an H200.
TREE_FROM, TREE_FROM_PER_ROW = 2**19, 1024  # values
_KEYS_PER_VALUE = 48  # a longer sequence costs more to read than its tree saves
_TOP_KEYS_PER_VALUE = 4  # the same for the part that every block copies

_FAN_OUT, _LANES, _MOST_THREADS, _MAX_DEPTH = 8, 4, 1024, 8  # as in cuda.cu
_LONGEST = 2**30
_ADDRESSES = 5  # of a Job
_SAMPLE_THREADS, _SCREEN_THREADS = 256, 512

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
SCREEN = ("kbench::screen",)


class Tree(NamedTuple):
    depth: int  # levels below the part in shared memory
    blocks_per_row: int
    threads: int
    shared_limit: int


class _Job(NamedTuple):
    """What follows the addresses in cuda.cu."""

    length: int
    per_row: int
    values: int
    right: bool
    narrow_out: bool


def plain_kernels(dtype: torch.dtype) -> tuple[str, ...]:
    return tuple(f"kbench::search_plainly<{_ELEMENTS[dtype]}, {index}>" for index in ("unsigned", "unsigned long long"))


def tree_kernels(dtype: torch.dtype) -> tuple[str, ...]:
    element = _ELEMENTS[dtype]
    return f"kbench::sample<{element}>", *(f"kbench::search_tree<{element}, {right}>" for right in ("false", "true"))


def try_out(device: torch.device) -> None:
    """Builds and loads the smallest kernel."""
    cuda_driver.load(SOURCE, SCREEN, torch.cuda.current_device() if device.index is None else device.index)


def search(
    out: torch.Tensor,
    sequence: torch.Tensor,
    values: torch.Tensor,
    sorter: torch.Tensor | None,
    right: bool,
    fresh: bool,
) -> Callable[..., None]:
    length, count, dtype, gpu = sequence.shape[-1], values.numel(), values.dtype, out.device.index
    rows = sequence.numel() // length
    job = _Job(length, count // rows, count, right, out.dtype is torch.int32)
    tree = tree_for(rows, length, job.per_row, dtype, out.device) if sorter is None else None
    if tree:
        sample, *searches = cuda_driver.load(SOURCE, tree_kernels(dtype), gpu)
        run = _with_tree(sample, searches[right], job, tree, dtype.itemsize)
    else:
        is_wide = max(count, sequence.numel()) >= 2**31
        run = _plainly(cuda_driver.load(SOURCE, plain_kernels(dtype), gpu)[is_wide], job)
    run(out, sequence, values, sorter)
    return run


def _plainly(kernel: Kernel, job: _Job) -> Callable[..., None]:
    # Few values are spread over the chip. Of many, those of one row stay together and share a cache.
    threads = 128 if job.values < 2**17 else min(max(job.per_row // 32 * 32, 256), _MOST_THREADS)
    launch = launcher(kernel, Grid(-(-job.values // threads), threads), _ADDRESSES, job)

    def run(out: torch.Tensor, sequence: torch.Tensor, values: torch.Tensor, sorter: torch.Tensor | None) -> None:
        launch(out.data_ptr(), sequence.data_ptr(), values.data_ptr(), 0 if sorter is None else sorter.data_ptr(), 0)

    return run


def _with_tree(sample: Kernel, search: Kernel, job: _Job, tree: Tree, itemsize: int) -> Callable[..., None]:
    nodes = [job.length // _FAN_OUT ** (level + 2) + 1 for level in range(tree.depth)]
    *starts, room = accumulate((_FAN_OUT * each for each in nodes), initial=0)
    fixed = (*job, tree.blocks_per_row, tree.depth, *starts, *[0] * (_MAX_DEPTH - tree.depth))
    top_bytes = (job.length // _FAN_OUT**tree.depth + 1) * max(itemsize, 4)
    cuda_driver.allow_shared_memory(search, tree.shared_limit)
    grid = Grid(job.values // job.per_row * tree.blocks_per_row, tree.threads, top_bytes)
    walk = launcher(search, grid, _ADDRESSES, fixed)
    if not tree.depth:
        return lambda out, sequence, values, _: walk(out.data_ptr(), sequence.data_ptr(), values.data_ptr(), 0, 0)
    build = launcher(sample, Grid(-(-(job.length // _FAN_OUT) // _SAMPLE_THREADS), _SAMPLE_THREADS), _ADDRESSES, fixed)

    def run(out: torch.Tensor, sequence: torch.Tensor, values: torch.Tensor, sorter: None) -> None:
        aligned, levels = sequence.clone() if sequence.data_ptr() % 16 else sequence, sequence.new_empty(room)
        addresses = out.data_ptr(), aligned.data_ptr(), values.data_ptr(), 0, levels.data_ptr()
        build(*addresses)
        walk(*addresses)

    return run


def sorter_screen(model: torch.Tensor) -> Screen | None:
    if model.numel() > SCREENED_UP_TO or not model.is_contiguous():
        return None
    (kernel,) = cuda_driver.load(SOURCE, SCREEN, model.device.index)
    launch = launcher(kernel, Grid(1, _SCREEN_THREADS), 2, (model.numel(), model.shape[-1]))
    allocate = allocator((), (), torch.int32, model.device)

    def screen(sorter: torch.Tensor) -> bool:
        launch((result := allocate()).data_ptr(), sorter.data_ptr())
        return bool(result.item())

    return screen


def tree_for(rows: int, length: int, per_row: int, dtype: torch.dtype, device: torch.device) -> Tree | None:
    gpu: Any = torch.cuda.get_device_properties(device)
    multiprocessors, shared = gpu.multi_processor_count, gpu.shared_memory_per_block_optin
    return plan_tree(rows, length, per_row, dtype.itemsize, multiprocessors, shared)


def plan_tree(rows: int, length: int, per_row: int, itemsize: int, multiprocessors: int, shared: int) -> Tree | None:
    """None where a plain binary search is as fast. `shared` is the most shared memory that a block may have."""
    if rows * per_row < TREE_FROM or per_row < TREE_FROM_PER_ROW or max(length, per_row) > _LONGEST:
        return None
    per_block = min(per_row, max(rows * per_row // multiprocessors, _LANES * _MOST_THREADS))
    capacity = min(shared // max(itemsize, 4) - 1, _TOP_KEYS_PER_VALUE * per_block)
    depth = next(depth for depth in range(length.bit_length()) if length // _FAN_OUT**depth <= capacity)
    if length > _KEYS_PER_VALUE * per_row or (depth and rows > 1):
        return None
    threads = 256 if rows >= 4 * multiprocessors and length <= 8192 else _MOST_THREADS  # four such blocks fit at once
    resident = multiprocessors * _MOST_THREADS // threads
    return Tree(depth, min(-(-per_row // (threads * _LANES)), max(resident // rows, 1)), threads, shared)
