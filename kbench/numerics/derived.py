"""The tolerance of any operator, measured on its reference. docs/method.md gives the equations."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce

import torch

from ..calls.outputs import Outputs
from . import elements
from .aggregate import Aggregate
from .allowance import ROUNDING, Allowance
from .runs import SimulatedRuns, finite

WORST_UNITS = 6.0  # in tolerances: the base limit of one element's error
TYPICAL_UNITS = 1.25  # in tolerances: the base limit of the RMS error

_FAST_MATH_ROUNDINGS = 4  # a GPU's exp, division and rsqrt are good to 2 ulp
_FINEST_NOISE = 2.0**-40  # float64 can still measure its effect
_AT_WORST = 4 / 3  # a rounding's spread just above a power of two, over its spread on average
_GROSS = 4  # on ill-conditioned values, another formula may lose that much more
_SAMPLES = (2, 8, 32)
_MIN_ELEMENTS_FOR_CAP = 4  # fewer may all cancel by chance, so their tolerance is not capped by their size
_MIN_ELEMENTS_FOR_MEDIAN = 32
_ZERO_IN_THEORY = 2.0**-44  # of its terms: all that float64 leaves of a result that cancels exactly


@dataclass(frozen=True)
class RoundingModel:
    """Derives the tolerance of one call from runs of its reference with simulated rounding."""

    runs: SimulatedRuns
    precision: str | None
    numbers: Collection[str] = ()  # the outputs that were Python's or NumPy's scalars
    pieces: int = 1  # of the call that this is one of
    has_one_formula: bool = False  # so a kernel gets no room for fast math or for another formula

    def allowances(self, name: str, window: elements.Window = ()) -> Iterator[Allowance]:
        """Yields ever better estimates of the tolerance for a window of one output. A right result meets one."""
        runs, declared = self.runs, ROUNDING.get(self.precision or "", 0.0)
        expected, exact = runs.expected[name][window].double(), runs.exact_output(name, window)
        dtype, count, whole = self._dtype_of(name), exact.numel(), runs.expected[name].numel()
        info = torch.finfo(dtype)
        by_casts = 0.0 if name in self.numbers else min(runs.coarsest_cast(name), ROUNDING["bf16"])
        working = max(info.eps / 2, declared, by_casts)
        summed_in = min(working, ROUNDING["fp32"])
        # √K roundings allow for any order of summing K terms.
        accumulated = 0.0 if self.has_one_formula else summed_in * (_FAST_MATH_ROUNDINGS + math.sqrt(runs.terms(name)))

        def part(outputs: Outputs) -> torch.Tensor:
            return finite(outputs[name][window].double()) if name in outputs else torch.zeros_like(exact)

        size = finite(exact).abs()
        usual = _median(size)
        floor = torch.full_like(size, info.tiny * info.eps)
        if not self.has_one_formula:
            # exp(x) - 1 and its like are good to a rounding of their terms, not of their tiny result.
            mirrored = (part(runs.mirrored).abs() if name in runs.mirrored else size).clamp(max=runs.largest_input)
            floor += _FAST_MATH_ROUNDINGS * summed_in * mirrored.clamp(min=usual)
            floor += torch.finfo(torch.float64 if working < ROUNDING["fp32"] else torch.float32).tiny  # flushed to zero
        torch_error = finite(expected - exact)
        may_overflow = exact.isfinite() & ~expected.isfinite()
        worst = WORST_UNITS + math.log2(whole * self.pieces) / 4  # the more elements, the unluckier the unluckiest
        typical = TYPICAL_UNITS + (WORST_UNITS - TYPICAL_UNITS) / math.sqrt(count)

        # fp32 results get no bias test, since fast math is as biased as the faults that it looks for.
        is_narrow = working > ROUNDING["fp32"] and name in runs.exact and not runs.is_stressed
        aggregate = Aggregate(exact, expected, dtype, usual, working, self.precision) if is_narrow else None
        noise, squares, taken = max(working, _FINEST_NOISE), torch.zeros_like(exact), 0
        steps = _SAMPLES[:-1] if whole > elements.LARGE else _SAMPLES  # every run is kept, for the other windows
        for samples in steps:
            for seed in range(taken, samples):
                deviation = part(runs.deviations(noise, seed, noise <= declared))
                if aggregate:
                    aggregate.add_run(deviation)
                squares += deviation.square_()
            taken, spread = samples, finite((squares / samples).sqrt_())
            if aggregate and samples == steps[-1]:
                by_constants = list(map(part, runs.by_constants(working)))
                aggregate.finish(by_constants, exact + part(runs.as_written(noise, noise <= declared)))
                spread = reduce(torch.hypot, by_constants, spread)
            scale = torch.hypot(size, spread * (_AT_WORST / noise))
            coarse, fine = working * scale, accumulated * scale + floor
            # A gradient may cancel exactly, as softmax's does for a constant incoming one.
            nothing = _ZERO_IN_THEORY * float(scale.max()) * runs.is_backward
            is_zero = float(size.max()) < nothing
            if usual < nothing:
                fine += _FAST_MATH_ROUNDINGS * summed_in * scale.max()
            # However ill-conditioned a table's own case is, zeros do not pass.
            if count >= _MIN_ELEMENTS_FOR_CAP and not (is_zero or runs.is_stressed):
                fair = usual if count >= _MIN_ELEMENTS_FOR_MEDIAN else float(size.max())
                coarse = coarse.minimum(size.clamp(min=fair) / 16).maximum(working * size)
            unit = (coarse + fine).hypot(torch_error).mul_(_GROSS if runs.is_stressed else 1)
            allowance = Allowance(exact, unit, worst, typical, info.max, may_overflow)
            yield aggregate.sharpen(allowance, spread, TYPICAL_UNITS * fine) if aggregate and not is_zero else allowance

    def _dtype_of(self, name: str) -> torch.dtype:
        expected = self.runs.expected[name]
        if name not in self.numbers:
            return expected.dtype
        return self.runs.dtypes_used.behind(float(expected.sum()), {each.dtype for each in self.runs.floats})


def _median(size: torch.Tensor) -> float:
    """Returns the median of a sample of the non-zero elements."""
    sample = elements.sample(size)
    return float(finite(sample.where(sample > 0, torch.nan).nanmedian()))
