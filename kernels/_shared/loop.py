"""An elementwise call, reduced to the fewest nested loops, and the path that suits them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

from .strides import Dims, reach

MIN_TILE_SIDE = 16  # below this, most of a tile would be masked off
_CUT_MULTIPLE = 256  # pieces keep the alignment of the whole


class Path(Enum):
    FLAT = "flat"  # one loop; each operand is contiguous or a single value
    ROWS = "rows"  # in the inner loop, each operand is contiguous or a single value
    TILED = "tiled"  # an input is contiguous in the second loop instead of the first
    GENERAL = "general"


@dataclass(frozen=True, eq=False)  # hashed by identity: backends cache their launches on it
class Loop:
    """Innermost dimension first. `strides` has a row per operand, in elements, the output's first."""

    sizes: Dims
    strides: tuple[Dims, ...]
    path: Path

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)


def collapse(shape: Dims, operands: Sequence[Dims]) -> Loop:
    """Walk the output in memory order, merging dimensions wherever every operand allows."""
    sizes: list[int] = []
    steps: list[Dims] = []  # per dimension, each operand's stride
    for dim in sorted(range(len(shape)), key=operands[0].__getitem__):
        if shape[dim] == 1:
            continue
        step = tuple(strides[dim] for strides in operands)
        if sizes and step == tuple(stride * sizes[-1] for stride in steps[-1]):
            sizes[-1] *= shape[dim]
        else:
            sizes.append(shape[dim])
            steps.append(step)
    if not sizes:
        sizes, steps = [1], [(1,) * len(operands)]

    if steps[0][0] == 1 and max(steps[0]) == 1:
        path = Path.FLAT if len(sizes) == 1 else Path.ROWS
    elif across := _transposed_dim(sizes, steps):
        sizes.insert(1, sizes.pop(across))
        steps.insert(1, steps.pop(across))
        path = Path.TILED
    else:
        path = Path.GENERAL
    return Loop(tuple(sizes), tuple(zip(*steps, strict=True)), path)


def split(loop: Loop, limit: int) -> Iterator[tuple[Dims, Loop]]:
    """Pieces whose indices and offsets stay within `limit`, each with its operands' starting offsets."""
    if max(loop.numel, *(reach(loop.sizes, strides) for strides in loop.strides)) <= limit:
        yield (0,) * len(loop.strides), loop
        return
    steps = list(zip(*loop.strides, strict=True))
    dim = max(range(len(steps)), key=lambda dim: (loop.sizes[dim] - 1) * max(1, *steps[dim]))
    half = loop.sizes[dim] // 2
    cut = half // _CUT_MULTIPLE * _CUT_MULTIPLE or half
    for start, size in ((0, cut), (cut, loop.sizes[dim] - cut)):
        part = collapse((*loop.sizes[:dim], size, *loop.sizes[dim + 1 :]), loop.strides)
        for offsets, piece in split(part, limit):
            yield tuple(at + start * step for at, step in zip(offsets, steps[dim], strict=True)), piece


def _transposed_dim(sizes: Sequence[int], steps: Sequence[Dims]) -> int | None:
    if steps[0][0] != 1 or sizes[0] < MIN_TILE_SIDE:
        return None
    for dim in range(1, len(sizes)):
        crosses = any(inner > 1 and outer == 1 for inner, outer in zip(steps[0], steps[dim], strict=True))
        if crosses and sizes[dim] >= MIN_TILE_SIDE:
            return dim
    return None
