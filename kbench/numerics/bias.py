"""Bias: a mean error that is not zero. The errors of rounding to nearest cancel, and those of truncation do not.

The test needs about a hundred elements, and four rows or more if the operator shares a value along its rows. It misses
a truncated `x * 0.1` in fp16, where rounding 0.1 has much the same effect.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from ..model.outcome import Bias
from . import elements

MIN_ROWS = 3.5  # to tell what they share from what each has alone; so four slightly unequal rows qualify

_SPREADS = 5.0  # a mean error of so many standard errors is no chance
_MAX_INFLATION = 2.0  # of the mean's variance over what its rows explain, for those to count as independent


class MeanError(NamedTuple):
    value: float  # as a share of the exact values
    standard_error: float  # as the differences between the rows suggest it


class Averager:
    """Fits errors to the exact values, which finds a wrong scale, or to their sizes, which finds an offset."""

    def __init__(self, exact: torch.Tensor, dtype: torch.dtype, usual: float, in_size: bool) -> None:
        """Weighs the elements. One that is below `usual` in size counts less, as it may be left by a cancellation."""
        self.exact, self.dtype, self.in_size = exact, dtype, in_size
        self.rounded = exact.to(dtype).double().nan_to_num_(0, 0, 0)
        damped = (self.rounded.square() + usual**2).clamp_(min=torch.finfo(torch.float64).tiny)
        shares = self.rounded.square() / damped
        total = float(shares.sum()) or 1.0
        self.weights = (self.rounded if in_size else self.rounded.abs()) / damped / total
        self._row_shares = _by_row(shares) / total
        self.rows = 1 / (float(self._row_shares.square().sum()) or 1.0)  # their effective number

    def mean(self, errors: torch.Tensor) -> MeanError:
        rows = _by_row(errors * self.weights)
        value = float(rows.sum())
        squares = float((rows - value * self._row_shares).square().sum())
        return MeanError(value, math.sqrt(squares * self.rows / max(self.rows - 1, 1)))

    def mean_error_of(self, result: torch.Tensor) -> MeanError:
        """Returns a result's mean error against the correctly rounded answer."""
        return self.mean((result.double() - self.rounded).nan_to_num_(0, 0, 0))

    @cached_property
    def variety(self) -> float:
        """How many different values there are, in effect."""
        sample = elements.sample(self.rounded)
        counts = sample[sample != 0].unique(return_counts=True)[1].double()
        return float(counts.sum() ** 2 / counts.square().sum()) if len(counts) else 1.0


@dataclass
class BiasLimit:
    """How far the mean error of one output may be from zero, in one direction."""

    averager: Averager
    expected: torch.Tensor  # whose own bias is allowed
    spread: torch.Tensor  # the standard error of each element
    systematic: float  # what is allowed in every row alike, as for a rounded constant
    simulated: Sequence[MeanError]  # shows the roundings that many elements share, such as that of a row's norm
    shrinkage: float = 0.0  # the share by which truncated operands may pull every element towards zero

    def measure(self, got: torch.Tensor) -> Bias:
        averager = self.averager
        mean, by_chance = averager.mean_error_of(got), _SPREADS * float((averager.weights * self.spread).norm())
        side = math.copysign(1, mean.value)
        # A shared rounding can look like truncation in one row, but not in several.
        if averager.rows < MIN_ROWS or not self._is_rounded_one_way(got, side):
            by_truncation = max(side * averager.mean(-self.shrinkage * averager.rounded).value, 0)
            by_chance = max(by_chance, self._by_shared_roundings(mean)) + by_truncation
        like_torch = max(side * averager.mean_error_of(self.expected).value, 0)
        return Bias(mean.value, self.systematic + by_chance + like_torch, averager.in_size)

    def _by_shared_roundings(self, mean: MeanError) -> float:
        """Returns the bias allowed for roundings that a whole row shares. Rows that agree closely get less."""
        variance = sum(each.value**2 for each in self.simulated)
        between_rows, rows = sum(each.standard_error**2 for each in self.simulated), self.averager.rows
        room = _SPREADS * max(math.sqrt(variance / (len(self.simulated) or 1)), mean.standard_error)
        if rows < MIN_ROWS or not variance < _MAX_INFLATION * between_rows:
            return room
        students_t = math.sqrt((rows - 1) * math.expm1(_SPREADS**2 / (rows - 1)))
        return min(room, students_t * mean.standard_error * math.sqrt(max(variance / between_rows, 1)))

    def _is_rounded_one_way(self, got: torch.Tensor, side: float) -> bool:
        """Whether the errors fill one last bit evenly, on that side of the exact answer, and none lies elsewhere."""
        exact, info = elements.sample(self.averager.exact), torch.finfo(self.averager.dtype)
        last_bit = torch.exp2(exact.abs().log2().floor()) * info.eps
        errors = (
            side * (elements.sample(got).double() - exact) / last_bit * (exact.sign() if self.averager.in_size else 1)
        )
        errors = errors[(exact.abs() > info.tiny) & errors.isfinite()]
        shares = errors.cpu().histc(3, -0.01, 1.01) / max(len(errors), 1)
        return self.averager.variety >= 128 and bool(shares.sum() > 0.99 and shares.min() > 0.15)


def _by_row(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.sum(-1).reshape(-1) if tensor.dim() > 1 else tensor.sum().reshape(1)
