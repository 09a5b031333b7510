"""The allowance of any operator, measured on its reference. docs/method.md explains each term."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property, reduce

import torch

from ..inputs import Arguments
from ..memory import is_out_of_memory
from ..outputs import Outputs
from . import elements
from .aggregate import Aggregate
from .allowance import ROUNDING, Allowance
from .dtypes_used import DtypesUsed
from .simulation import InFloat64, WithRoundedConstant, WithRoundedIntermediates

WORST_UNITS = 6.0
TYPICAL_UNITS = 1.25

_FAST_MATH_ROUNDINGS = 4  # a GPU's exp, division and rsqrt are good to 2 ulp
_FINEST_NOISE = 2.0**-40  # float64 can still measure its effect
_AT_WORST = 4 / 3  # a rounding's spread just above a power of two, over its spread on average
_SAMPLES = (2, 8, 32)
_PROBES = 4
_MOST_CONSTANTS = 8
_TOO_MANY_TO_ALL_CANCEL = 4
_ENOUGH_FOR_A_MEDIAN = 32


class RoundingModel:
    """What rounding can do to one call. Everything is measured when first needed."""

    def __init__(
        self,
        reference: Callable[[Arguments], Outputs],
        inputs: Arguments,
        expected: Outputs,
        precision: str | None,
        numbers: Collection[str] = (),
    ) -> None:
        """`numbers` names the outputs that were Python's or NumPy's scalars."""
        self._reference, self._inputs, self._expected, self._numbers = reference, inputs, expected, numbers
        self._precision, self._declared = precision, ROUNDING.get(precision or "", 0.0)
        self._floats = [each for each in inputs.tensors().values() if each.is_floating_point() and each.numel()]

    def allowances(self, name: str) -> Iterator[Allowance]:
        """Ever better estimates. A result is right if it meets one."""
        expected, exact = self._expected[name].double(), self._exact_output(name)
        dtype, count = self._dtype_of(name), exact.numel()
        info = torch.finfo(dtype)
        by_casts = 0.0 if name in self._numbers else min(self._exact[1], ROUNDING["bf16"])
        working = max(info.eps / 2, self._declared, by_casts)
        summed_in = min(working, ROUNDING["fp32"])
        accumulated = summed_in * (_FAST_MATH_ROUNDINGS + math.sqrt(self.terms(name)))

        size = _finite(exact).abs()
        usual = _median(size)
        # exp(x) - 1 and its like are good to a rounding of their terms, not of their tiny result.
        mirrored = _finite(self._mirrored.get(name, size)).abs().clamp(max=self._largest_input)
        floor = _FAST_MATH_ROUNDINGS * summed_in * mirrored.clamp(min=usual) + info.tiny * info.eps
        floor += torch.finfo(torch.float64 if working < ROUNDING["fp32"] else torch.float32).tiny  # flushed to zero
        torch_error = _finite(expected - exact)
        may_overflow = exact.isfinite() & ~expected.isfinite()
        worst = WORST_UNITS + math.log2(count) / 4  # the more elements, the unluckier the unluckiest
        typical = TYPICAL_UNITS + (WORST_UNITS - TYPICAL_UNITS) / math.sqrt(count)

        is_narrow = working > ROUNDING["fp32"] and name in self._exact[0]
        aggregate = Aggregate(exact, expected, dtype, usual, working, self._precision) if is_narrow else None
        noise, squares, taken = max(working, _FINEST_NOISE), torch.zeros_like(exact), 0
        for samples in _SAMPLES:
            for seed in range(taken, samples):
                deviation = _finite(self._with_roundings(noise, seed).get(name, exact) - exact)
                if aggregate:
                    aggregate.add_run(deviation)
                squares += deviation.square_()
            taken, spread = samples, _finite((squares / samples).sqrt_())
            if aggregate and samples == _SAMPLES[-1]:
                by_constants = self._moved_by_constants(name, working)
                aggregate.finish(by_constants, self._with_roundings(noise, None).get(name, exact))
                spread = reduce(torch.hypot, by_constants, spread)
            scale = torch.hypot(size, spread * (_AT_WORST / noise))
            coarse, fine = working * scale, accumulated * scale + floor
            if count >= _TOO_MANY_TO_ALL_CANCEL:  # however ill-conditioned the case, zeros do not pass
                fair = usual if count >= _ENOUGH_FOR_A_MEDIAN else float(size.max())
                coarse = coarse.minimum(size.clamp(min=fair) / 16).maximum(working * size)
            allowance = Allowance(exact, (coarse + fine).hypot(torch_error), worst, typical, info.max, may_overflow)
            yield aggregate.sharpen(allowance, spread, TYPICAL_UNITS * fine) if aggregate else allowance

    def terms(self, name: str) -> int:
        """About how many input elements meet in one output element: up to _PROBES times too many."""
        exact, most = self._exact_output(name), 1
        for tensor, probed in self._probed:
            if name in probed:
                reached = int((probed[name].isnan() & ~exact.isnan()).count_nonzero())
                most = max(most, min(reached * tensor.numel() // exact.numel(), tensor.numel()))
            else:
                most = max(most, *tensor.shape, 1)
        return most

    def is_sum(self, name: str) -> bool:
        return self.terms(name) > 4 * _PROBES or any(name not in probed for _, probed in self._probed)

    def _exact_output(self, name: str) -> torch.Tensor:
        """A reference that cannot run in float64 stands in for itself."""
        return self._exact[0].get(name, self._expected[name]).double()

    def _dtype_of(self, name: str) -> torch.dtype:
        if name not in self._numbers:
            return self._expected[name].dtype
        return self._dtypes_used.behind(float(self._expected[name].sum()), {each.dtype for each in self._floats})

    @cached_property
    def _dtypes_used(self) -> DtypesUsed:
        copies = self._inputs.changed(torch.clone)
        with suppress(Exception), (used := DtypesUsed()):  # a copy need not have what the reference insists on
            self._reference(copies)
        return used

    @cached_property
    def _exact(self) -> tuple[Outputs, float]:
        mode = InFloat64()
        return self._run(mode), mode.coarsest

    @cached_property
    def _mirrored(self) -> Outputs:
        return self._run(InFloat64(), lambda original, wide: wide.neg_())

    @cached_property
    def _probed(self) -> list[tuple[torch.Tensor, Outputs]]:
        def with_nans(chosen: torch.Tensor) -> Outputs:
            def change(original: torch.Tensor, wide: torch.Tensor) -> torch.Tensor:
                if original is chosen:
                    wide = wide.contiguous()
                    for probe in range(_PROBES):  # spread by the golden ratio, over rows and columns alike
                        wide.view(-1)[int(probe * 0.618034 % 1 * wide.numel())] = torch.nan
                return wide

            return self._run(InFloat64(), change)

        return [(each, with_nans(each)) for each in self._floats]

    @cached_property
    def _largest_input(self) -> float:
        return max((float(_finite(each.double()).abs().max()) for each in self._floats), default=0.0)

    def _with_roundings(self, rounding: float, seed: int | None) -> Outputs:
        """The reference, with each input and each intermediate rounded."""

        def is_narrow(dtype: torch.dtype) -> bool:
            return torch.finfo(dtype).eps / 2 >= rounding

        def round_input(original: torch.Tensor, wide: torch.Tensor) -> torch.Tensor:
            """Inputs that are narrow already lose nothing, so two of them stand for one rounding of their product."""
            is_exact = is_narrow(original.dtype) and not is_free
            share = 0.5**0.5 if is_exact and len(self._floats) > 1 else 1
            return wide + share * _finite(mode.round(wide) - wide)

        is_free = rounding <= max(self._declared, ROUNDING["fp32"])  # anything may be held in this precision
        mode = WithRoundedIntermediates(rounding, seed, is_free or any(map(is_narrow, self._dtypes_used.of_sums)))
        return self._run(mode, round_input)

    def _moved_by_constants(self, name: str, rounding: float) -> list[torch.Tensor]:
        """How far the output moves when each constant of the reference is rounded."""
        exact, survey = self._exact_output(name), WithRoundedConstant(rounding)
        self._run(survey)
        runs = (self._run(WithRoundedConstant(rounding, each)) for each in list(survey.inexact)[:_MOST_CONSTANTS])
        return [_finite(each.get(name, exact) - exact) for each in runs]

    def _run(
        self,
        mode: InFloat64,
        change: Callable[[torch.Tensor, torch.Tensor], torch.Tensor] = lambda original, wide: wide,
    ) -> Outputs:
        """Only the outputs that keep their shape, and none if the reference refuses such inputs."""
        arguments = self._inputs.changed(
            lambda x: change(x, x.detach().to(torch.float64, copy=True)) if x.is_floating_point() else x.clone()
        )
        try:
            with mode:
                outputs = self._reference(arguments)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return {}
        with suppress(KeyError):
            return {
                name: outputs[name].double() for name, x in self._expected.items() if outputs[name].shape == x.shape
            }
        return {}


def _finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num(0, 0, 0)


def _median(size: torch.Tensor) -> float:
    """Of a sample of the elements that are not zero."""
    sample = elements.sample(size)
    return float(_finite(sample.where(sample > 0, torch.nan).nanmedian()))
