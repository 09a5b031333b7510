"""Faults that only a backward has."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...calls.inputs import Inputs, overwrite
from ...calls.memory import is_out_of_memory
from ...calls.outputs import collect
from ...model.call import Tensor, with_parts
from ...model.layouts import is_distinct
from ...model.outcome import Cause, Outcome
from ...model.stops import JobStopped, Skipped, WrongResult
from ...model.sweeps import Case
from ...numerics import elements
from ..expected import Expected
from ..fixture import Fixture
from ..guarded_call import PLAIN, Conditions, GuardedInputs
from ..series import CallSeries, KernelCall
from ..trials import fails_only_with
from .bands import is_repeatable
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
        self._follows_layout = False  # the failure does, and not the values that came with the layout

    def make_calls(self) -> None:
        series = self.series
        if self._has_own_incoming or not (variants := list(_in_other_layouts(series.fixture.case))):
            return
        series.draw, series.last_fresh = 0, None
        with series.fixture.making_room():
            for case in variants:
                series.variant, fixture = case, series.fixture.for_case(case)
                self._check(fixture, fixture.set_up())
                del fixture
        series.variant = None

    def _check(self, variant: Fixture, expected: Expected) -> None:
        try:
            self.series.first_call_on(variant, expected)
        except Exception as error:
            if not isinstance(error, JobStopped):
                variant.enter = lambda stage: None  # the stage that it came in says whose error it is
            elif not (isinstance(error, WrongResult) and is_repeatable(error)):
                raise
            with suppress(Exception):  # the failure stands as it was found
                self._follows_layout = _is_right_only_if_contiguous(self.series.fixture, variant, expected)
            raise

    def annotate(self, outcome: Outcome) -> Outcome:
        incoming = self.series.latest_case.call.parts.incoming.values()
        layouts = " and ".join(dict.fromkeys(each.layout for each in incoming if each.layout != "contiguous"))
        if not (outcome.is_broken and layouts) or self._has_own_incoming:
            return outcome
        if self._follows_layout:
            return outcome.with_findings(f"it is right for a contiguous incoming gradient, and this one is {layouts}")
        return outcome.with_findings(f"the incoming gradient was {layouts}")


def _is_right_only_if_contiguous(plain: Fixture, variant: Fixture, expected: Expected) -> bool:
    """Calls the kernel on the variant's very values in both layouts. The two cases' own incoming gradients differ."""
    strided, contiguous = expected.original_inputs, plain.values(0)
    for name, each in contiguous.parts.incoming.items():
        overwrite(each, strided.parts.incoming[name])
    relaid = GuardedInputs(contiguous, plain.device, True, plain.case.elements)

    def is_wrong(values: Inputs, guarded: GuardedInputs) -> bool:
        try:
            result = variant.observe(values, Conditions(), guarded).result
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return True
        return not expected.accepts(collect(result, guarded.inputs, variant.written))

    return fails_only_with(partial(is_wrong, strided, variant.guarded), partial(is_wrong, contiguous, relaid))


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
