"""The `cuda` backend: decides whether a tree is worth building, and hands contiguous tensors to cuda.cu."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
import tvm_ffi

from .._shared import native, native_cuda
from .._shared.backends import missing_requirement

# Where a tree began to pay on an H200.
TREE_FROM, TREE_FROM_PER_ROW = 2**19, 1024  # values
_KEYS_PER_VALUE = 48  # a longer sequence costs more to read than its tree saves
_TOP_KEYS_PER_VALUE = 4  # the same for the part that every block copies

_FAN_OUT, _LANES, _MOST_THREADS = 8, 4, 1024  # as in cuda.cu
_LONGEST = 2**30


class Tree(NamedTuple):
    depth: int  # levels below the part in shared memory
    blocks_per_row: int
    threads: int
    shared_limit: int


@cache
def build(capability: tuple[int, int]) -> tvm_ffi.Function:
    return native.load_cuda(Path(__file__).with_suffix(".cu"), capability)


def library() -> tvm_ffi.Function:
    return build(native_cuda.capability(torch.cuda.current_device()))


def try_out(device: torch.device) -> None:
    """Builds, and launches once."""
    one = torch.zeros(1, dtype=torch.int64, device=device)
    search(torch.empty_like(one), one, one, None, False, True)


def search(
    out: torch.Tensor,
    sequence: torch.Tensor,
    values: torch.Tensor,
    sorter: torch.Tensor | None,
    right: bool,
    fresh: bool,
) -> Callable[..., None]:
    device, length = out.device, sequence.shape[-1]
    rows, gpu = sequence.numel() // length, torch.cuda.get_device_properties(device)
    tree = None
    if sorter is None:
        shared = gpu.shared_memory_per_block_optin  # type: ignore[attr-defined]
        tree = plan_tree(rows, length, values.numel() // rows, values.itemsize, gpu.multi_processor_count, shared)
    function = build(native_cuda.capability(device))
    if tree is None or not tree.depth:
        run = native_cuda.bind(function, device, length, right, tree and tvm_ffi.Shape(tree), None)
    else:
        room = sum(length // _FAN_OUT**level + _FAN_OUT for level in range(1, tree.depth + 1))
        call = native_cuda.bind(function, device)

        def run(out: torch.Tensor, sequence: torch.Tensor, values: torch.Tensor, sorter: None) -> None:
            aligned = sequence.clone() if sequence.data_ptr() % 16 else sequence
            call(out, aligned, values, sorter, length, right, tvm_ffi.Shape(tree), sequence.new_empty(room))

    run(out, sequence, values, sorter)
    return run


def sorter_screen(model: torch.Tensor) -> Callable[[torch.Tensor], bool] | None:
    if missing_requirement("triton"):
        return None
    from . import triton_launch

    return triton_launch.sorter_screen(model)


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
