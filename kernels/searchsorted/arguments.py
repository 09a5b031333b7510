"""A search as a launch plan sees it. Its tensors are contiguous, and the sequence has the dtype of the values."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._shared.plans import Given, Signature
from .._shared.sizes import Size

OUT, SEQUENCE, VALUES, SORTER, SCRATCH = map(Given, range(5))

KEYS_PER_CELL = 6  # on average; a cell has room for twelve
_MAX_CELLS, _MAX_STRIDE = 2**23 - 2, 64
_MAX_INDEXED_KEYS_PER_VALUE = 4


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

    def stride_of_cells(self) -> int | None:
        """Returns n, if an index of cells on a GPU should cover every nth key. None if such an index would not pay."""
        most = min(_MAX_INDEXED_KEYS_PER_VALUE * self.values.next_power_of_two(), KEYS_PER_CELL * _MAX_CELLS)
        strides = (2**power for power in range(_MAX_STRIDE.bit_length()))
        return next((each for each in strides if self.length <= each * most), None) if self.rows == 1 else None

    def as_arguments(self) -> tuple[int | Given | Size, ...]:
        """Returns the kernel arguments in the order of the structs in cpu.cpp and cuda.cu."""
        return OUT, SEQUENCE, VALUES, SORTER, self.length, self.per_row, self.values, self.right, self.narrow_out
