"""A loop as a launch plan sees it, and the path that suits it."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from .sizes import Size

MIN_TILE_SIDE = 16  # below this, most of a tile would be masked off


class Path(Enum):
    FLAT = "flat"  # one loop; each operand is contiguous or a single value
    ROWS = "rows"  # in the inner loop, each operand is contiguous or a single value
    TILED = "tiled"  # an input is contiguous in the second loop instead of the first
    GENERAL = "general"


class Traversal(NamedTuple):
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
        """As include/loop.h reads them."""
        strides = (stride for each in self.strides for stride in each)
        return self.path is Path.TILED, len(self.sizes), *self.sizes, *strides


def _transposed_dim(sizes: Sequence[Size], strides: Sequence[Sequence[Size]]) -> int | None:
    for dim in range(1, len(sizes)):
        crosses = strides[0][0] == 1 and any(each[0] > 1 and each[dim] == 1 for each in strides)
        if crosses and sizes[0] >= MIN_TILE_SIDE and sizes[dim] >= MIN_TILE_SIDE:
            return dim
    return None
