"""A search as a launch plan sees it. Its tensors are contiguous, and the sequence has the dtype of the values."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from .._shared.plans import Given, Signature
from .._shared.sizes import Size

OUT, SEQUENCE, VALUES, SORTER, SCRATCH = map(Given, range(5))

_KEYS_PER_CELL = 8  # on average; a cell has room for twelve
_MAX_CELLS = 2**23 - 2  # a key's code has 31 bits
# Once the cells are capped, up to so many keys a cell are faster than a larger stride, although cells overflow.
_MAX_KEYS_PER_CELL = 20


class Search(NamedTuple):
    """The sizes and flags of a search that a backend's planner may depend on."""

    is_new: Size  # whether the result was just allocated
    right: Size
    length: Size  # of one sequence
    per_row: Size  # values for each sequence
    values: Size
    rows: Size
    keys: Size
    has_sorter: bool
    narrow_out: bool

    @classmethod
    def of(cls, signature: Signature, sizes: Sequence[Size]) -> "Search":
        out, _, _, sorter = signature.memories
        return cls._make((*sizes, bool(sorter), bool(out and out.dtype is torch.int32)))

    def stride_of_cells(self, max_ratios: Mapping[int, int]) -> int | None:
        """Returns n, if an index of cells on a GPU should cover every nth key. None for a batch, or too few values.

        `max_ratios` maps each stride, smallest first, to the most keys per value that it serves. For that, the number
        of values is rounded up to a power of two.
        """
        values = self.values.next_power_of_two()
        room = _MAX_KEYS_PER_CELL * _MAX_CELLS
        limits = {stride: min(most * values, stride * room) for stride, most in max_ratios.items()}
        return next((stride for stride, limit in limits.items() if self.rows == 1 and self.length <= limit), None)

    def cells(self, stride: int) -> Size:
        """Returns the number of cells in an index of this stride."""
        cells = self.length.per(_KEYS_PER_CELL * stride)
        return cells if cells <= _MAX_CELLS else Size(_MAX_CELLS)

    def as_arguments(self) -> tuple[int | Given | Size, ...]:
        """Returns the kernel arguments in the order of the structs in cpu.cpp and cuda.cu."""
        return OUT, SEQUENCE, VALUES, SORTER, self.length, self.per_row, self.values, self.right, self.narrow_out
