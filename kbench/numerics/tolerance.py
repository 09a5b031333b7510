"""The tolerance of any operator, measured on replays of its reference. docs/method.md gives the equations."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import reduce

import torch

from ..calls.outputs import Outputs
from ..graph import Graph
from ..model.outcome import Remark
from . import elements
from .aggregate import Aggregate
from .allowance import ROUNDING, Allowance
from .rounding import Noise, Sites
from .simulation import Simulation, finite
from .structure import coarsest_casts, operand_roundoff, outputs_of_products, roundoff_of, summed_terms
from .uniqueness import is_one_addition

WORST_UNITS = 6.0  # in tolerances: the base limit of one element's error
TYPICAL_UNITS = 1.25  # in tolerances: the base limit of the RMS error
LONGEST_SERIAL_SUM = 2**13  # terms that a fair kernel adds one after another, before it adds up such partial sums

_FAST_MATH_ROUNDINGS = 4  # a GPU's exp, division and rsqrt are good to 2 ulp
_FINEST_NOISE = 2.0**-40  # float64 can still measure its effect
_AT_WORST = 4 / 3  # a rounding's spread just above a power of two, over its spread on average
_GROSS = 4  # on ill-conditioned values, another formula may lose that much more
_MORE_PRODUCTS = 1.5  # in RMS error: a chunked kernel has about twice as many products as its reference
# By the number of runs: a factor by which they underestimate an element's spread less than once in 900 times.
_DOUBT = {2: 30.0, 8: 3.1, 32: 1.6}
_MAX_ELEMENTS_FOR_32_RUNS = 2**25  # every run is kept, for an output's other windows
_MAX_TOLERANCE = 1 / 16  # of an output's size, so that zeros never pass
_MIN_ELEMENTS_FOR_CAP = 4  # fewer may all cancel by chance, so their tolerance is not capped by their size
_MIN_ELEMENTS_FOR_RMS = 32  # fewer are measured by their largest
_ZERO_IN_THEORY = 2.0**-44  # of its terms: all that float64 leaves of a result that cancels exactly
_FP8_NORMAL_RANGE = 2.0**-6  # of 1: below it, e4m3 is subnormal and its error no longer shrinks


@dataclass(frozen=True)
class Tolerance:
    """Derives the tolerances of one call's outputs from a simulation of its reference."""

    simulation: Simulation
    is_backward: bool = False
    is_stressed: bool = False  # by values that may be ill-conditioned, where only a gross fault counts
    numbers: Collection[str] = ()  # the outputs that were Python's or NumPy's scalars
    pieces: int = 1  # of the call that this is one of

    def models(self, name: str, precision: str | None, window: elements.Window = ()) -> list[Iterator[Allowance]]:
        """Returns the tolerances of a window of one output, one for each way in which a right kernel may round.

        The strictest comes first. Each is a series of ever better estimates, and a right result meets at least one.
        """
        graph, declared = self._graph, ROUNDING.get(precision or "", 0.0)
        by_casts = 0.0 if name in self.numbers else coarsest_casts(graph)[name]
        working = max(roundoff_of(self._dtype_of(name)), min(by_casts, ROUNDING["bf16"]))
        if declared > ROUNDING["bf16"] and name in outputs_of_products(graph):  # fp8 is for tensor cores
            ways = [(working, Sites.INTERMEDIATES), (declared, Sites.FACTORS)]
        else:
            ways = [(max(working, declared), Sites.EVERYWHERE if declared >= working else Sites.INTERMEDIATES)]
            if ways[0][0] < ROUNDING["bf16"] and (of_inputs := operand_roundoff(graph, name)) > ways[0][0]:
                ways.append((of_inputs, Sites.NARROWED_FACTORS))
        return [self._estimates(name, window, *each, ways[0][0], precision) for each in ways]

    def summed_terms(self, name: str) -> int:
        """Returns about how many terms are added up for one element of an output."""
        return summed_terms(self._graph)[name] * len(self.simulation.terms)

    @property
    def _graph(self) -> Graph:
        return self.simulation.terms[0].graph

    def _estimates(
        self, name: str, window: elements.Window, roundoff: float, sites: Sites, working: float, precision: str | None
    ) -> Iterator[Allowance]:
        """Yields tolerances from ever more runs that round to `roundoff` at `sites`. Other steps round to `working`."""
        simulation, dtype = self.simulation, self._dtype_of(name)
        expected, exact = simulation.expected[name][window].double(), simulation.exact[name][window]
        count, whole = exact.numel(), simulation.expected[name].numel()
        noise = Noise(max(roundoff, _FINEST_NOISE), sites, self.is_stressed, self.is_backward)
        slack = _MORE_PRODUCTS if roundoff > working else 1.0

        def part(outputs: Outputs) -> torch.Tensor:
            return finite(outputs[name][window].double()) if name in outputs else torch.zeros_like(exact)

        size = finite(exact).abs()
        usual, largest = median_size(size), float(size.max())
        accumulated, floor = self._accumulation(name, dtype, working, usual, count)
        if working > ROUNDING["bf16"]:
            floor += working * usual * _FP8_NORMAL_RANGE
        fair = float(size.square().mean().sqrt()) if count >= _MIN_ELEMENTS_FOR_RMS else largest
        torch_error = finite(expected - exact)
        may_overflow = exact.isfinite() & ~expected.isfinite()
        worst = WORST_UNITS + math.log2(whole * self.pieces) / 4  # the more elements, the unluckier the unluckiest
        typical = TYPICAL_UNITS + (WORST_UNITS - TYPICAL_UNITS) / math.sqrt(count)
        remarks = [Remark.OPAQUE_REFERENCE] if simulation.is_opaque(name) else []
        if sites is Sites.NARROWED_FACTORS:
            remarks.append(Remark.ROUNDED_OPERANDS)

        # fp32 results get no bias test, since fast math is as biased as the faults that it looks for.
        is_narrow = roundoff > ROUNDING["fp32"] and not self.is_stressed
        aggregate = Aggregate(exact, expected, dtype, usual, noise, working, precision) if is_narrow else None
        # TF32 keeps fp16's bits, so a kernel may as well pass its fp32 intermediates to a tensor core, which truncates.
        may_use_tf32 = roundoff == ROUNDING["fp16"] and operand_roundoff(self._graph, name) == roundoff
        shrinkage = roundoff if may_use_tf32 else 0.0
        squares, taken = torch.zeros_like(exact), 0
        for samples, is_finished in self._schedule(noise, whole, has_aggregate=bool(aggregate)):
            for deviation in map(part, simulation.deviations(noise, samples)[taken:]):
                if aggregate:
                    aggregate.add_run(deviation)
                squares += deviation.square_()
            taken, spread = samples, finite((squares / samples).sqrt_()).mul_(slack)
            if aggregate and is_finished:
                by_constants = list(map(part, simulation.by_constants(min(roundoff, ROUNDING["bf16"]))))
                aggregate.finish(by_constants, exact + part(simulation.as_written(noise)))
                spread = reduce(torch.hypot, by_constants, spread)
            if self.is_backward and name in outputs_of_products(self._graph):
                # Another formula for a gradient takes differences between neighbours, even where it is zero.
                spread = spread.clamp(min=median_size(spread))
            scale = torch.hypot(size, spread * (_AT_WORST / noise.roundoff))
            coarse, fine = roundoff * scale, accumulated * scale + floor
            # A gradient may cancel exactly, as softmax's does for a constant incoming one.
            nothing = _ZERO_IN_THEORY * float(scale.max()) * self.is_backward
            is_zero = largest < nothing
            if usual < nothing:
                fine += _FAST_MATH_ROUNDINGS * min(working, ROUNDING["fp32"]) * scale.max()
            if count >= _MIN_ELEMENTS_FOR_CAP and not (is_zero or self.is_stressed):
                coarse = coarse.minimum(size.clamp(min=fair) * max(_MAX_TOLERANCE, 2 * roundoff))
            unit = (coarse + fine).hypot(torch_error).mul_(_GROSS if self.is_stressed else 1)
            doubt = _DOUBT[samples] if is_finished else max(_DOUBT.values())
            allowance = Allowance(
                exact, unit, worst, typical, torch.finfo(dtype).max, may_overflow, doubt, tuple(remarks)
            )
            yield (
                aggregate.sharpen(allowance, spread, TYPICAL_UNITS * fine, shrinkage)
                if aggregate and not is_zero
                else allowance
            )

    def _schedule(self, noise: Noise, size: int, has_aggregate: bool) -> list[tuple[int, bool]]:
        """Returns the number of runs for each estimate, and whether it is finished.

        An `Aggregate` is finished by further replays, with rounded constants, which most right results can do without.
        """
        steps = [] if self.simulation.batch_size(noise) >= 8 else [(2, not has_aggregate)]
        steps.append((8, not has_aggregate))
        if has_aggregate and size * self.pieces > elements.LARGE:  # which spares a clear failure 24 costly runs
            steps.append((8, True))
        return [*steps, (32, True)] if size <= _MAX_ELEMENTS_FOR_32_RUNS else steps

    def _accumulation(
        self, name: str, dtype: torch.dtype, working: float, usual: float, count: int
    ) -> tuple[float, float]:
        """Returns what sums and fast math in fp32 may add to an element's error: a share of its scale, and a floor."""
        info, summed_in = torch.finfo(dtype), min(working, ROUNDING["fp32"])
        underflow = info.tiny * info.eps
        if is_one_addition(self._graph):
            return 0.0, underflow
        share = summed_in * (_FAST_MATH_ROUNDINGS + math.sqrt(serial_additions(self.summed_terms(name))))
        flushed = torch.finfo(torch.float64 if working < ROUNDING["fp32"] else torch.float32).tiny
        # exp(x) - 1 and its like are good to a rounding of their terms, not of their tiny result.
        floor = underflow + flushed + _FAST_MATH_ROUNDINGS * summed_in * usual
        if count < _MIN_ELEMENTS_FOR_RMS and self.simulation.is_opaque(name):  # only the inputs show what cancels
            floor += share * self.simulation.input_rms
        return share, floor

    def _dtype_of(self, name: str) -> torch.dtype:
        """Returns an output's dtype. A Python float has that of the tensor that it came from."""
        if name not in self.numbers:
            return self.simulation.expected[name].dtype
        graph = self._graph
        value = graph.outputs[name]
        if value in graph.producers:
            return graph.producers[value].operands[0].dtype
        inputs = (each.dtype for each in graph.inputs.values() if each.is_float and each.dtype.itemsize > 1)
        return value.dtype if value.dtype is not torch.float64 else max(inputs, key=roundoff_of, default=value.dtype)


def serial_additions(terms: int) -> float:
    """Returns the most additions between a term and the total, if a kernel sums in levels of `LONGEST_SERIAL_SUM`."""
    return terms if terms <= LONGEST_SERIAL_SUM else LONGEST_SERIAL_SUM * math.log(terms, LONGEST_SERIAL_SUM)


def median_size(tensor: torch.Tensor) -> float:
    """Returns the median absolute value of a sample of the non-zero elements."""
    sample = elements.sample(tensor).double().abs()
    return float(finite(sample.where(sample > 0, torch.nan).nanmedian()))
