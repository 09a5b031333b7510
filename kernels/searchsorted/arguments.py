"""A search as a launch plan sees it. Its tensors are contiguous, and the sequence has the dtype of the values."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._shared.plans import Given, Signature
from .._shared.sizes import Size

OUT, SEQUENCE, VALUES, SORTER, SCRATCH = map(Given, range(5))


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

    def as_arguments(self) -> tuple[int | Given | Size, ...]:
        """Returns the kernel arguments in the order of the structs in cpu.cpp and cuda.cu."""
        return OUT, SEQUENCE, VALUES, SORTER, self.length, self.per_row, self.values, self.right, self.narrow_out
