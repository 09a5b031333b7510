"""Faults that only a backward has."""

from collections.abc import Iterator
from dataclasses import replace

from ...model.call import Tensor, with_parts
from ...model.layouts import is_distinct
from ...model.outcome import Cause, Outcome
from ...model.stops import Skipped, WrongResult
from ...model.sweeps import Case
from ...numerics import elements
from ..guarded_call import PLAIN
from ..series import CallSeries, KernelCall
from .guard import Guard

# An incoming gradient has these layouts behind a transpose or a slice, a sum over the batch, and a sum over everything.
# Of each tuple, the first that makes a difference for the shape is used.
_INCOMING_LAYOUTS = (("transposed", "stepped"), ("broadcast",), ("expanded",))


class _BackwardGuard(Guard):
    @staticmethod
    def applies_to(case: Case) -> bool:
        return case.backward


class MissingGradients(_BackwardGuard):
    """Fails a gradient that is None where the reference's is not zero, or that is also added into `.grad`."""

    def inspect(self, call: KernelCall) -> None:
        got, expected = call.result, call.expected.result
        if got.detached and call.fixture.case.sweep.optional_backward:
            raise Skipped(Cause.NO_BACKWARD, "its result has no gradient")
        if got.detached:
            advice = "give the kernel a backward, or detach that output in the reference"
            raise WrongResult(Cause.MISSING_GRADIENT, f"{got.detached[0]} has no grad_fn; {advice}")
        if doubled := [name for name in got.doubled if name not in expected.doubled]:
            message = f"{doubled[0]} is returned and also added into .grad; do only the first"
            raise WrongResult(Cause.DOUBLED_GRADIENT, message)
        for name in got.absent:
            if not elements.is_zero(expected.by_name[name]):
                raise WrongResult(Cause.MISSING_GRADIENT, f"{name} is None")


class AccumulatedGradients(_BackwardGuard):
    """Repeats the fresh call on leaves whose `.grad` is already set, as in gradient accumulation."""

    def make_calls(self) -> None:
        assert self.series.last_fresh
        expected, digests = self.series.last_fresh
        self.series.repeat_call(expected, PLAIN._replace(accumulates=True), "with leaves whose .grad is set", digests)


class IncomingLayouts(_BackwardGuard):
    """Runs the backward on incoming gradients that are not contiguous, as autograd often passes them."""

    def __init__(self, series: CallSeries) -> None:
        super().__init__(series)
        self._has_own_incoming = bool(series.fixture.case.call.parts.incoming)  # as a case that is being shrunk has

    def make_calls(self) -> None:
        series = self.series
        if self._has_own_incoming or not (variants := list(_in_other_layouts(series.fixture.case))):
            return
        series.draw, series.last_fresh = 0, None
        with series.fixture.making_room():
            for case in variants:
                series.variant, fixture = case, series.fixture.for_case(case)
                series.first_call_on(fixture, fixture.set_up())
                del fixture
        series.variant = None

    def annotate(self, outcome: Outcome) -> Outcome:
        incoming = self.series.latest_case.call.parts.incoming.values()
        layouts = " and ".join(dict.fromkeys(each.layout for each in incoming if each.layout != "contiguous"))
        if outcome.is_broken and layouts and not self._has_own_incoming:
            return outcome.with_findings(f"it is right for a contiguous incoming gradient, and this one is {layouts}")
        return outcome


def _in_other_layouts(case: Case) -> Iterator[Case]:
    """Yields the same backward with its incoming gradients in each other layout."""

    def relaid(spec: Tensor, layouts: tuple[str, ...]) -> Tensor:
        return next((replace(spec, layout=each) for each in layouts if is_distinct(each, spec.shape)), spec)

    given = case.call.parts.incoming
    seen = [[each.placement for each in given.values()]]
    for layouts in _INCOMING_LAYOUTS:
        incoming = {name: relaid(spec, layouts) for name, spec in given.items()}
        if (placements := [each.placement for each in incoming.values()]) not in seen:
            seen.append(placements)
            yield replace(case, call=with_parts(case.call, incoming=incoming))
