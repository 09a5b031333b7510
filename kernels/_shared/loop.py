"""An elementwise call reduced to the fewest nested loops, and the choice of a path through them."""

import math
from collections.abc import Iterator, Sequence
from enum import Enum
from itertools import accumulate, chain
from operator import mul
from typing import NamedTuple

import torch

from .operands import Operand
from .sizes import Size
from .strides import Dims, reach

MAX_INDEX_ELEMENTS = 2**30  # GPU kernels index in 32 bits, and a last block needs room to overhang
_CUT_ALIGNMENT_ELEMENTS = 256  # pieces keep the alignment of the whole


class Loop(NamedTuple):
    """Nested loops over several operands, innermost first. `strides` has a row per operand, the output's first."""

    sizes: Dims
    strides: tuple[Dims, ...]

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)

    def as_sizes(self) -> Dims:
        """Flattens the loop to the integers that `Traversal.of` reads, as include/fast_path/loop.h does too."""
        packed = tuple(accumulate(self.sizes[:-1], mul, initial=1))
        return (self.numel, *(each == packed for each in self.strides), *self.sizes, *chain(*self.strides))


def collapse(shape: Dims, operands: Sequence[Dims]) -> Loop:
    """Returns the loop that walks the first operand in memory order, with dimensions merged where all allow it."""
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
    return Loop(tuple(sizes), tuple(zip(*steps, strict=True)))


def split(loop: Loop, limit: int) -> Iterator[tuple[Dims, Loop]]:
    """Cuts a loop into pieces whose offsets stay within `limit`. Yields each with its operands' starting offsets."""
    if max(loop.numel, *(reach(loop.sizes, strides) for strides in loop.strides)) <= limit:
        yield (0,) * len(loop.strides), loop
        return
    steps = list(zip(*loop.strides, strict=True))
    dim = max(range(len(steps)), key=lambda dim: (loop.sizes[dim] - 1) * max(1, *steps[dim]))
    half = loop.sizes[dim] // 2
    cut = half // _CUT_ALIGNMENT_ELEMENTS * _CUT_ALIGNMENT_ELEMENTS or half
    for start, size in ((0, cut), (cut, loop.sizes[dim] - cut)):
        part = collapse((*loop.sizes[:dim], size, *loop.sizes[dim + 1 :]), loop.strides)
        for offsets, piece in split(part, limit):
            yield tuple(at + start * step for at, step in zip(offsets, steps[dim], strict=True)), piece


def pieces(loop: Loop, operands: Sequence[Operand]) -> Iterator[tuple[list[Operand], Loop]]:
    """Yields the parts of a loop that 32-bit indices can cover, each with its operands advanced to its start."""
    for offsets, piece in split(loop, MAX_INDEX_ELEMENTS):
        yield list(map(_advance, operands, offsets)), piece


def _advance(operand: Operand, elements: int) -> Operand:
    """Returns a flat view that starts `elements` into a tensor and ends where it does. A number is unchanged."""
    if not (elements and isinstance(operand, torch.Tensor)):
        return operand
    length = reach(operand.shape, operand.stride()) - elements
    return operand.as_strided((length,), (1,), operand.storage_offset() + elements)


MIN_TILE_SIDE = 16  # below this, most of a tile would be masked off


class Path(Enum):
    """The kind of kernel that suits a loop's strides."""

    FLAT = "flat"  # one loop; each operand is contiguous or a single value
    ROWS = "rows"  # in the inner loop, each operand is contiguous or a single value
    TILED = "tiled"  # an input is contiguous in the second loop instead of the first
    GENERAL = "general"


class Traversal(NamedTuple):
    """A loop as a launch plan sees it, with sizes that record guards, and the path that suits it."""

    numel: Size
    is_dense: Sequence[Size]  # for each operand, unless the path is tiled
    sizes: tuple[Size, ...]
    strides: tuple[tuple[Size, ...], ...]
    path: Path

    @classmethod
    def of(cls, given: Sequence[Size], operands: int) -> "Traversal":
        numel, is_dense, table = given[0], given[1 : 1 + operands], given[1 + operands :]
        rank = len(table) // (1 + operands)
        sizes, *strides = (list(table[start : start + rank]) for start in range(0, len(table), rank))
        if strides[0][0] == 1 and all(each[0] <= 1 for each in strides):
            path = Path.FLAT if rank == 1 else Path.ROWS
        elif across := _transposed_dim(sizes, strides):
            for each in (sizes, *strides):
                each.insert(1, each.pop(across))
            path = Path.TILED
        else:
            path = Path.GENERAL
        return cls(numel, is_dense, tuple(sizes), tuple(map(tuple, strides)), path)

    def as_arguments(self) -> tuple[int | Size, ...]:
        """Returns the loop as arguments of a CPU kernel, in the order that include/loop.h reads."""
        strides = (stride for each in self.strides for stride in each)
        return self.path is Path.TILED, len(self.sizes), *self.sizes, *strides


def _transposed_dim(sizes: Sequence[Size], strides: Sequence[Sequence[Size]]) -> int | None:
    """Returns the outer dimension in which a transposed input is contiguous, if tiling would pay."""
    for dim in range(1, len(sizes)):
        crosses = strides[0][0] == 1 and any(each[0] > 1 and each[dim] == 1 for each in strides)
        if crosses and sizes[0] >= MIN_TILE_SIDE and sizes[dim] >= MIN_TILE_SIDE:
            return dim
    return None
