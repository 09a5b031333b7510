"""The ways to hold one output against the reference's."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from ...model.comparator import Comparator, Difference
from ..memory import TooLarge, skip_if_out_of_memory
from . import elements
from .allowance import Allowance

_CLEAR_MARGIN = 0.8  # a pass that is closer is worth a better estimate, since its margin is reported
_HOPELESS_MARGIN = 1e3  # no better estimate of the allowance would save such a result


@dataclass(frozen=True)
class ExactComparator:
    """For an answer that is unique."""

    expected: torch.Tensor
    either_zero: bool = False  # -0 will do for 0

    def compare(self, got: torch.Tensor) -> Difference:
        wrong = elements.differing(got, self.expected)
        if wrong is not None and self.either_zero:
            wrong &= got.double() != self.expected.double()
        if wrong is None or not wrong.any():
            return Difference()
        return Difference(elements.largest_difference(got, self.expected), math.inf, wrong)

    def may_vary(self) -> bool:
        return False


@dataclass(frozen=True)
class AllowanceComparator:
    """Against the answer in float64, with room for what rounding explains."""

    expected: torch.Tensor
    allowances: Callable[[], Iterable[Allowance]]  # ever better estimates; a result is right if it meets one
    is_sum: Callable[[], bool]

    def compare(self, got: torch.Tensor) -> Difference:
        if (differs := elements.differing(got, self.expected)) is None:
            return Difference()
        best = None
        for allowance in self.allowances():
            found = _judge(got, differs, allowance)
            best = best if best and best.margin <= min(found.margin, 1) else found
            if best.margin <= _CLEAR_MARGIN or _HOPELESS_MARGIN < best.margin < math.inf:
                break
        assert best
        return best._replace(max_error=elements.largest_difference(got, self.expected))

    def may_vary(self) -> bool:
        return self.is_sum()


@dataclass(frozen=True)
class LastBitComparator:
    """Passes a result that is within a last bit or so of the reference's, to either side. `inner` gets others."""

    expected: torch.Tensor
    inner: Comparator
    wants_margin: bool  # of such a result too, which takes as long as to judge any other

    def compare(self, got: torch.Tensor) -> Difference:
        if not elements.are_neighbours(got, self.expected) or elements.may_lean(got, self.expected):
            return self.inner.compare(got)
        margin = self._margin(got) if self.wants_margin else 0.0
        return Difference(elements.largest_difference(got, self.expected), margin)

    def may_vary(self) -> bool:
        return self.inner.may_vary()

    def _margin(self, got: torch.Tensor) -> float:
        """At most 1, since the last bit is an allowance too."""
        try:
            with skip_if_out_of_memory(got.device):
                return min(self.inner.compare(got).margin, 1.0)
        except TooLarge:
            return 1.0


def _judge(got: torch.Tensor, differs: torch.Tensor, allowance: Allowance) -> Difference:
    errors = allowance.errors(got).masked_fill_(~differs, 0)
    worst, typical = float(errors.max()), float(errors.square().mean().sqrt())
    margin = max(worst / allowance.worst, typical / allowance.typical) if math.isfinite(worst) else math.inf
    if margin > 1:
        return Difference(
            margin=margin, wrong=errors > (allowance.worst if worst > allowance.worst else allowance.typical)
        )
    for bias in (each.measure(got) for each in allowance.bias_limits):
        if bias.margin > 1:
            return Difference(margin=bias.margin, wrong=differs, bias=bias)
        margin = max(margin, bias.margin)
    return Difference(margin=margin)
