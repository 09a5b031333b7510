"""Limits on the errors of an output as a whole. In 16 bits a fault may be no larger than a rounding or two.

The limits were tuned with `python -m benchmarks.allowances`. With them, a bf16 loss fails from about 2% off, and a sum
that is kept in bf16 fails from 16 to 32 additions.
"""

import math
import statistics
from collections.abc import Sequence

import torch

from .allowance import ROUNDING, Allowance
from .bias import MIN_ROWS, Averager, BiasLimit, MeanError
from .rounding import Noise, Sites

_OWN_FORMULA = 0.8  # in units of u: the RMS error of the three or four roundings that another formula may add
_HARMLESS_BIAS = 1 / 8  # of a rounding; fast approximations and tensor cores that truncate have this much
_ENOUGH_TO_AVERAGE = 32  # elements


class Aggregate:
    """Collects how one output moved in the runs with simulated roundings."""

    def __init__(
        self,
        exact: torch.Tensor,
        expected: torch.Tensor,
        dtype: torch.dtype,
        usual: float,
        noise: Noise,
        own: float,
        precision: str | None,
    ) -> None:
        """Takes the simulated rounding, the roundoff of the result's `own` steps, and the declared precision."""
        self._expected, self._working, self._own, self._usual = expected, noise.roundoff, own, usual
        self._size, self._torch_error = exact.nan_to_num(0, 0, 0).abs(), (expected - exact).nan_to_num(0, 0, 0).abs()
        self._is_declared = noise.sites is Sites.EVERYWHERE
        self._by_truncation = 2 * ROUNDING["tf32"] if precision == "tf32" else 0.0  # of a product's two factors
        directions = () if self._by_truncation and self._is_declared else (True, False)
        self._means: dict[Averager, list[MeanError]] = {Averager(exact, dtype, usual, x): [] for x in directions}
        self._systematic = dict.fromkeys(self._means, 0.0)
        self._norms: list[float] = []
        self._is_finished = False

    def add_run(self, deviation: torch.Tensor) -> None:
        self._norms.append(float((deviation / self._size.clamp(min=self._usual or 1.0)).norm()))
        for averager, means in self._means.items():
            means.append(averager.mean(deviation))

    def finish(self, by_constants: Sequence[torch.Tensor], as_written: torch.Tensor) -> None:
        """Computes the allowed bias after the last run. `as_written` is the output with every step rounded."""
        self._is_finished = True
        for averager in self._means:
            mean = averager.mean_error_of(as_written)
            in_every_row = abs(mean.value) - 3 * mean.standard_error * (averager.rows >= MIN_ROWS)
            self._systematic[averager] = (
                sum(abs(averager.mean(each).value) for each in by_constants)
                + 1.5 * max(in_every_row, 0)  # a small term that is added to a narrow input is lost in each element
                + 4 * self._working / averager.variety  # equal values err alike
            )

    def sharpen(
        self, allowance: Allowance, spread: torch.Tensor, in_fp32: torch.Tensor, shrinkage: float, unseen: float
    ) -> Allowance:
        """Returns the tolerance with a tighter limit on the RMS error, and with limits on the bias.

        `spread` is how far each element moved, and `in_fp32` its tolerance apart from narrow roundings. Until `finish`,
        the limits leave out the terms that need all the runs. `shrinkage` is an allowed bias
        towards zero, and `unseen` one either way.
        """
        count = allowance.counted
        is_measured = self._is_finished or count >= _ENOUGH_TO_AVERAGE
        standard_error = (_OWN_FORMULA * self._own * self._size).hypot(spread * is_measured) + in_fp32

        def in_units(error: torch.Tensor) -> float:
            return float((error / allowance.unit).nan_to_num_(0, 0).square_().sum().div(count).sqrt())

        # A sum may be kept in a declared precision.
        typical = (1 + self._is_declared + self._luck(count)) * in_units(standard_error)
        typical += 2 * in_units((self._torch_error - standard_error).clamp_(min=0))

        limits = []
        for averager, means in self._means.items():
            systematic = _HARMLESS_BIAS * self._working + self._by_truncation + self._systematic[averager] + unseen
            systematic += float((averager.weights.abs() * in_fp32).nan_to_num_(0, 0).sum())
            shared = means if self._is_finished else ()
            limits.append(BiasLimit(averager, self._expected, standard_error, systematic, shared, shrinkage))
        return allowance._replace(typical=min(typical, allowance.typical), bias_limits=limits)

    def _luck(self, count: int) -> float:
        """How far chance may raise a root mean square: more with few elements, or many that share one rounding."""
        mean = statistics.fmean(self._norms)
        from_run_to_run = statistics.pstdev(self._norms) / mean if self._is_finished and 0 < mean < math.inf else 0.0
        return max(3 / math.sqrt(count) + 1 / count, 4.5 * from_run_to_run)
