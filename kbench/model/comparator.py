"""The interface for comparing one output of a kernel with the reference's. `kbench.numerics` implements it."""

from typing import TYPE_CHECKING, NamedTuple, Protocol

from .outcome import Bias, Remark

if TYPE_CHECKING:
    from torch import Tensor


class Difference(NamedTuple):
    """The result of comparing one output with the reference's. The default means that they are equal."""

    max_error: float = 0.0
    margin: float = 0.0  # the error over its limit, in the worst test; infinite where no error is allowed
    wrong: "Tensor | None" = None  # the mask of the wrong elements, or None if there is none
    bias: Bias | None = None  # set if each element is within tolerance but their mean error is not
    remarks: tuple[Remark, ...] = ()  # on the tolerance that it was judged by


class Comparator(Protocol):
    """Compares a kernel's values with one output of the reference."""

    def compare(self, got: "Tensor") -> Difference:
        """Returns how `got` differs from the reference's output, whose shape and dtype it has."""

    def may_vary(self) -> bool:
        """Whether two calls on the same values may differ, as sums of atomic additions do."""
