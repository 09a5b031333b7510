"""An elementwise call, reduced to the fewest nested loops."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain
from operator import mul
from typing import NamedTuple

import torch

from .operands import Operand
from .strides import Dims, reach

INDEX_LIMIT = 2**30  # a GPU's kernels index in 32 bits, with room for a last block to overhang
_CUT_MULTIPLE = 256  # pieces keep the alignment of the whole


class Loop(NamedTuple):
    """Innermost dimension first. `strides` has a row per operand, in elements, the output's first."""

    sizes: Dims
    strides: tuple[Dims, ...]

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)

    def as_sizes(self) -> Dims:
        """As `Traversal.of` reads them, and include/fast_path/loop.h writes them."""
        packed = tuple(accumulate(self.sizes[:-1], mul, initial=1))
        return (self.numel, *(each == packed for each in self.strides), *self.sizes, *chain(*self.strides))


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
    return Loop(tuple(sizes), tuple(zip(*steps, strict=True)))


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


def pieces(loop: Loop, operands: Sequence[Operand]) -> Iterator[tuple[list[Operand], Loop]]:
    """The loops that are launched, each with its operands."""
    for offsets, piece in split(loop, INDEX_LIMIT):
        yield list(map(_advance, operands, offsets)), piece


def _advance(operand: Operand, elements: int) -> Operand:
    """A kernel argument that points this far into a tensor, and reaches as far as that does."""
    if not (elements and isinstance(operand, torch.Tensor)):
        return operand
    length = reach(operand.shape, operand.stride()) - elements
    return operand.as_strided((length,), (1,), operand.storage_offset() + elements)
