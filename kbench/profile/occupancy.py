"""The theoretical occupancy of a launch on an NVIDIA GPU, by the rules of CUDA's occupancy calculator."""

import math
from typing import NamedTuple

from ..model.profile import Occupancy, Step

_WARP = 32
_REGISTER_UNIT, _SHARED_UNIT = 256, 128  # the steps in which a warp gets registers, and a block shared memory
_PARTITIONS = 4  # of an SM, each with a quarter of its registers
_RESERVED_SHARED = 1024  # for each block, since compute capability 8.0
_MAX_BLOCKS = {(7, 5): 16, (8, 6): 16, (8, 7): 16, (8, 9): 24}  # on an SM; 32 on the others


class Multiprocessors(NamedTuple):
    """The number of a GPU's SMs, and what each one has."""

    number: int
    capability: tuple[int, int]
    threads: int
    registers: int
    shared_bytes: int


def occupancy_of(step: Step, gpu: Multiprocessors) -> Occupancy:
    """Returns a kernel's occupancy. On an H100, 128 threads of 72 registers give 7 blocks on an SM, which is 44%."""
    warps = math.ceil(math.prod(step.block) / _WARP)
    of_a_warp = _rounded_up(max(step.registers, 1) * _WARP, _REGISTER_UNIT)
    shared = _rounded_up(step.shared + _RESERVED_SHARED * (gpu.capability >= (8, 0)), _SHARED_UNIT)
    limits = {
        "threads": gpu.threads // (warps * _WARP),
        "blocks": _MAX_BLOCKS.get(gpu.capability, 32),
        "registers": gpu.registers // _PARTITIONS // of_a_warp * _PARTITIONS // warps,
        "shared memory": gpu.shared_bytes // max(shared, 1),
    }
    limit = min(limits, key=limits.__getitem__)
    blocks = max(limits[limit], 1)
    return Occupancy(blocks * warps * _WARP / gpu.threads, limit, math.prod(step.grid), gpu.number, blocks)


def _rounded_up(number: int, unit: int) -> int:
    return math.ceil(number / unit) * unit
