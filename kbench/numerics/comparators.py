"""The ways to hold one output against the reference's."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import torch

from ..calls.memory import TooLarge, skip_if_out_of_memory
from ..model.comparator import Comparator, Difference
from ..model.outcome import Remark
from . import elements
from .allowance import Allowance

_CLEAR_MARGIN = 0.8  # a pass that is closer is worth a better estimate, since its margin is reported
_FAR_IN_ULPS = 256  # of fp32: a sixteenth of fp16's roundoff
_MIN_HOPELESS_SHARE = 0.1  # of the elements


@dataclass(frozen=True)
class ExactComparator:
    """Requires an output to be bit-equal to the reference's."""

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
class StepComparator:
    """Compares integers or fp8: each element must lie between the reference's results when nudged either way."""

    expected: torch.Tensor
    nudged: Sequence[torch.Tensor]
    remarks: tuple[Remark, ...] = ()  # for a result that is wrong

    def compare(self, got: torch.Tensor) -> Difference:
        found = ExactComparator(self.expected, either_zero=got.is_floating_point()).compare(got)
        if found.wrong is None:
            return found
        if not self.nudged:
            return found._replace(remarks=self.remarks)
        low, high = self._bounds()
        wrong = found.wrong & ~((low <= got.double()) & (got.double() <= high) & (low < high))
        return found._replace(wrong=wrong) if wrong.any() else Difference(found.max_error, 1.0)

    def may_vary(self) -> bool:
        return bool(self.nudged)

    def widen(self, allowance: Allowance) -> Allowance | None:
        """Returns the tolerance of a dequantised output, widened by how far its steps can move, or None if none can."""
        low, high = self._bounds()
        moved = (high - low).nan_to_num_(0, 0)
        if not moved.any():
            return None
        return allowance._replace(unit=allowance.unit + moved / min(allowance.typical, 1), bias_limits=())

    def _bounds(self) -> tuple[torch.Tensor, torch.Tensor]:
        every = [each.double() for each in (self.expected, *self.nudged)]
        return reduce(torch.fmin, every), reduce(torch.fmax, every)


@dataclass(frozen=True)
class AllowanceComparator:
    """Compares an output with the float64 answer, within the tolerance that rounding explains."""

    expected: torch.Tensor
    models: Callable[[], Sequence[Iterable[Allowance]]]  # each gives ever better estimates; a right result meets one
    is_sum: Callable[[], bool]
    widen: Callable[[Allowance], Allowance | None]  # a last resort

    def compare(self, got: torch.Tensor) -> Difference:
        if (differs := elements.differing(got, self.expected)) is None:
            return Difference()
        models, tried = self.models(), []
        # Each model costs its own runs, so the one that is likelier to hold goes first.
        for estimates in reversed(models) if len(models) > 1 and _is_far(got, self.expected) else models:
            tried.append(_best_of(estimates, got, differs))
            if tried[-1][0].wrong is None:
                break
        best, allowance = min(tried, key=lambda each: each[0].margin)
        if best.wrong is not None and (wider := self.widen(allowance)):
            best = _judge(got, differs, wider)
        return best._replace(max_error=elements.largest_difference(got, self.expected), remarks=allowance.remarks)

    def may_vary(self) -> bool:
        return self.is_sum()


@dataclass(frozen=True)
class LastBitComparator:
    """Passes an output that is within a few ULPs of the reference's and unbiased. `inner` judges any other."""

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
        """Returns the margin by the full tolerance, capped at 1 since the output has already passed."""
        try:
            with skip_if_out_of_memory(got.device):
                return min(self.inner.compare(got).margin, 1.0)
        except TooLarge:
            return 1.0


class Tally:
    """Joins what was found in the parts of one output."""

    def __init__(self, output: torch.Tensor) -> None:
        self._output, self.difference = output, Difference()

    @property
    def is_wrong(self) -> bool:
        return self.difference.wrong is not None

    def add(self, window: elements.Window, part: Difference) -> None:
        max_error, margin, wrong, bias, remarks = self.difference
        if part.wrong is not None:
            if wrong is None:
                wrong, bias = self._output.new_zeros(self._output.shape, dtype=torch.bool), part.bias
            wrong[window], bias = part.wrong, part.bias and bias
        remarks = tuple(dict.fromkeys([*remarks, *part.remarks]))
        self.difference = Difference(max(max_error, part.max_error), max(margin, part.margin), wrong, bias, remarks)


def _is_far(got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether the RMS difference of a sample is more than roundings in the output's own dtype are likely to give."""
    actual, wanted = (elements.sample(each).double().nan_to_num(0, 0, 0) for each in (got, expected))
    return bool((actual - wanted).norm() > _FAR_IN_ULPS * torch.finfo(got.dtype).eps * wanted.norm())


def _best_of(estimates: Iterable[Allowance], got: torch.Tensor, differs: torch.Tensor) -> tuple[Difference, Allowance]:
    """Judges by one estimate after another, until the verdict is clear. Returns it with the last estimate."""
    best = None
    for allowance in estimates:
        found = _judge(got, differs, allowance)
        best = best if best and best.margin <= min(found.margin, 1) else found
        if best.margin <= _CLEAR_MARGIN or _is_hopeless(got, allowance, best):
            break
    assert best
    return best, allowance


def _is_hopeless(got: torch.Tensor, allowance: Allowance, found: Difference) -> bool:
    """Whether too many elements are too far off for a better estimate to matter. One alone may be badly estimated."""
    if found.margin <= allowance.doubt:
        return False
    far_off = allowance.errors(got) > allowance.doubt * allowance.typical
    return elements.how_many(far_off) >= _MIN_HOPELESS_SHARE * got.numel()


def _judge(got: torch.Tensor, differs: torch.Tensor, allowance: Allowance) -> Difference:
    errors = allowance.errors(got).masked_fill_(~differs, 0)
    worst, typical = float(errors.max()), float(errors.square().sum().div(allowance.counted).sqrt())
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
