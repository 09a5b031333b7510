"""How one output of a kernel is held against the reference's. `kbench.numerics` has the comparators."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from .outcome import Bias

if TYPE_CHECKING:
    from torch import Tensor


class Difference(NamedTuple):
    max_error: float = 0.0
    margin: float = 0.0  # the worst error over its allowance; infinite where none is allowed
    wrong: "Tensor | None" = None  # a mask, if any element is
    bias: Bias | None = None  # if that is all that is wrong


class Comparator(Protocol):
    def compare(self, got: "Tensor") -> Difference:
        """`got` has the shape and the dtype of the reference's output."""

    def may_vary(self) -> bool:
        """Whether two calls on the same values may differ, as sums of atomic additions do."""
