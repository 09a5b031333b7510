"""The bytes that a call must move, and the speed at which this machine was seen to move bytes."""

import math
import statistics
from functools import cache, partial

import torch

from .. import machine
from ..inputs import Inputs
from .rounds import wall_clock_us

_GPU_COPY_BYTES = 2**30
_CPU_WORKING_SETS = [2**power for power in range(17, 29)]


def bytes_moved(inputs: Inputs, result: torch.Tensor) -> int:
    """Each distinct input element read once, and the result written once."""
    read = {id(tensor): tensor for name, tensor in inputs.tensors().items() if name != "out"}
    return sum(map(_distinct_bytes, [*read.values(), result]))


def ceiling_gbps(device: torch.device, moved: int) -> float:
    if device.type == "cuda":
        return _gpu_copy_gbps(device)
    # CPU caches stay warm while timing, so the ceiling is the best for about that much data or more.
    rates = _cpu_stream_gbps()
    smallest = min(moved // 3, max(rates))
    return max(rate for working_set, rate in rates.items() if working_set >= smallest)


def _distinct_bytes(tensor: torch.Tensor) -> int:
    sizes = (size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return math.prod(sizes) * tensor.itemsize


@cache
def _gpu_copy_gbps(device: torch.device) -> float:
    from .gpu import device_us

    size = min(_GPU_COPY_BYTES, machine.free_memory(device) // 4)
    source = torch.empty(size // 8, dtype=torch.int64, device=device).random_()
    copy = partial(torch.empty_like(source).copy_, source)
    # Outside a graph: captured, a copy goes to a slower engine.
    return 2 * source.nbytes / statistics.median(device_us(copy, 20) for _ in range(5)) / 1e3


@cache
def _cpu_stream_gbps() -> dict[int, float]:
    """The better of a copy and an update in place, which saves the CPU a read of what it overwrites."""
    largest = min(max(_CPU_WORKING_SETS), machine.free_memory(torch.device("cpu")) // 2)
    memory = torch.arange(largest // 4, dtype=torch.int32)
    rates = {}
    for working_set in filter(largest.__ge__, _CPU_WORKING_SETS):
        source, target = memory[: working_set // 4].chunk(2)
        rates[working_set] = max(
            passes * source.nbytes / wall_clock_us(partial(stream, source), budget_ms=2) / 1e3
            for stream, passes in ((target.copy_, 2), (target.add_, 3))
            for _ in range(3)
        )
    return rates
