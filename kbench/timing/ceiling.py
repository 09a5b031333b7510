"""The memory side of the roofline: counts the bytes that a call moves, and measures the device's bandwidth."""

import math
import os
import statistics
from collections.abc import Collection
from functools import partial

import torch

from ..calls.inputs import Arguments
from ..calls.memory import free_memory
from ..graph import Graph
from ..graph.dependence import is_read_in_part, reaching_elements
from ..model.outcome import Cause
from ..model.stops import WrongResult
from ..model.timer import Ceilings, Thunk, TimedCall
from ..numerics.elements import distinct_bytes, how_many
from .rounds import wall_clock_us

_GPU_COPY_BYTES = 2**30  # many times any L2 cache, and long enough to hide the launch
_L2_OVER_DRAM = 2  # in bandwidth, at most
_CPU_WORKING_SET_BYTES = [2**power for power in range(17, 29)]  # from inside an L2 cache to beyond most L3 caches

# A kernel fails if it beats the measured bandwidth by these factors. They are wide, since a false failure costs more
# than a missed shortcut: reading alone is faster than copying, and a shared CPU's rate varies.
_GPU_MARGIN = 1.5
_CPU_MARGIN = 4
_CPU_CACHED_BYTES = 2**20  # about one core's L2 cache

CEILINGS: Ceilings = {}  # measured once in a session


def bytes_read(inputs: Arguments, destinations: Collection[str], graph: Graph | None = None) -> int:
    """Counts each distinct element of the arguments once, except for the `destinations`, which are only written.

    With the reference's `graph`, an argument that it indexes or slices counts only as far as that reaches an output.
    """
    tensors = inputs.tensors()
    read = {id(tensor): name for name, tensor in tensors.items() if name not in destinations}

    def size(name: str) -> int:
        whole, tensor = distinct_bytes(tensors[name]), tensors[name]
        if not (graph and name in graph.inputs and tensor.is_floating_point() and is_read_in_part(graph, name)):
            return whole
        return min(how_many(reaching_elements(graph, tensors, name)) * tensor.itemsize, whole) or whole

    return sum(map(size, read.values()))


def require_possible_bandwidth(device: torch.device, min_bytes: int, time_us: float, control_us: float) -> None:
    """Raises `WrongResult` if `time_us` is far too short for the device to move `min_bytes`."""

    def allowed_gbps() -> float:
        # The control's rate counts too, so that a wrong byte count or a disturbed ceiling cannot fail the kernel.
        best = max(*_bandwidths(device).values(), min_bytes / control_us / 1e3)
        if device.type == "cuda":
            return _GPU_MARGIN * best
        return cpu_margin() * best

    # What is written may still be in a GPU's cache when the kernel ends.
    cached = torch.cuda.get_device_properties(device).L2_cache_size if device.type == "cuda" else _CPU_CACHED_BYTES
    rate = (min_bytes - cached) / time_us / 1e3
    if rate > allowed_gbps():
        del CEILINGS[str(device)]  # it may have been measured on a busy machine
        if rate > allowed_gbps():
            taken = f"{min_bytes / 1e6:,.1f} MB in {time_us:,.1f} \N{MICRO SIGN}s"
            reached, ceiling = min_bytes / time_us / 1e3, ceiling_gbps(device, min_bytes, min_bytes)
            rates = f"{reached:,.0f} GB/s, on a machine that moves {ceiling:,.0f}"
            raise WrongResult(Cause.IMPOSSIBLY_FAST, f"{taken} is {rates}; the timed calls skipped the work")


def cpu_margin() -> float:
    """Returns the factor by which a kernel may beat the bandwidth of torch's threads, as it may use every core."""
    return _CPU_MARGIN * max((os.cpu_count() or 1) / torch.get_num_threads(), 1)


def ceiling_gbps(device: torch.device, moved: int, written: int = 0) -> float:
    """Returns the bandwidth that a device can attain for a call that moves so many bytes, of which some are written."""
    rates = _bandwidths(device)
    if device.type == "cuda":
        l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
        return gpu_ceiling_gbps(moved, written, rates[min(rates)], max(rates.values()), l2_bytes)
    # CPU caches stay warm while timing, so the ceiling is the best for about that much data or more.
    smallest = min(moved // 3, max(rates))
    return max(rate for working_set, rate in rates.items() if working_set >= smallest)


def gpu_ceiling_gbps(moved: int, written: int, copy_gbps: float, read_gbps: float, l2_bytes: int) -> float:
    """Returns the GB/s that a GPU can attain on a cold L2 cache, from its rates for a large copy and a large read.

    Writes of up to half of the cache may still be in it when the kernel ends, so they cost no DRAM time.
    """
    written, write_ns_per_byte = min(written, moved), 2 / copy_gbps - 1 / read_gbps
    dram_ns = (moved - written) / read_gbps + max(written - l2_bytes / 2, 0) * write_ns_per_byte
    return min(moved / dram_ns if dram_ns else math.inf, _L2_OVER_DRAM * read_gbps)


def _bandwidths(device: torch.device) -> dict[int, float]:
    """Returns the device's GB/s by the bytes of the working set, and measures them on first use."""
    if str(device) not in CEILINGS:
        CEILINGS[str(device)] = _gpu_gbps(device) if device.type == "cuda" else _cpu_stream_gbps()
    return CEILINGS[str(device)]


def _gpu_gbps(device: torch.device) -> dict[int, float]:
    """Measures a copy of one half of a buffer to the other, and a read of all of it. The keys are the bytes read."""
    from .gpu import device_us

    both = torch.empty(2, min(_GPU_COPY_BYTES, free_memory(device) // 4) // 4, device=device).uniform_()
    # Outside a graph: captured, a copy goes to a slower engine.
    calls: dict[int, Thunk] = {both[0].nbytes: partial(both[1].copy_, both[0]), both.nbytes: both.sum}
    return {
        size: both.nbytes / statistics.median(device_us(TimedCall(call), 20) for _ in range(3)) / 1e3
        for size, call in calls.items()
    }


def _cpu_stream_gbps() -> dict[int, float]:
    """Measures the CPU's GB/s for each working set, as the better of a copy and an in-place add."""
    largest = min(max(_CPU_WORKING_SET_BYTES), free_memory(torch.device("cpu")) // 2)
    memory = torch.arange(largest // 4, dtype=torch.int32)
    rates = {}
    for working_set in _CPU_WORKING_SET_BYTES:
        if working_set > largest:
            break
        source, target = memory[: working_set // 4].chunk(2)
        rates[working_set] = max(
            passes * source.nbytes / wall_clock_us(TimedCall(partial(stream, source)), budget_ms=2) / 1e3
            for stream, passes in ((target.copy_, 2), (target.add_, 3))
            for _ in range(3)
        )
    return rates
