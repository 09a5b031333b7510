"""Checks a kernel on one case: a series of calls, each under other conditions, and all of them judged."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ..calls.inputs import Arguments, Inputs, overwrite
from ..calls.memory import TooLarge, require_room, skip_if_out_of_memory
from ..calls.outputs import Gradients, Outputs, collect, snapshot
from ..calls.torch_state import full_precision
from ..model.call import RESULT
from ..model.outcome import Cause, Stage
from ..model.stops import WrongResult
from ..model.sweeps import Case
from ..model.timer import Replay, Thunk
from ..numerics import elements
from ..numerics.stated import meets
from ..numerics.whereabouts import summarise
from . import form, streams
from .allocations import POISONS
from .arguments import bytes_changed, require_unchanged
from .cudnn import as_close_as_torch, is_rounded_by_cudnn
from .diagnosis import diagnose
from .expected import Expected, Mismatch
from .fixture import Fixture
from .gradients import in_other_layouts, require_gradients
from .guarded_call import Conditions, Observed
from .judge import ask_judge
from .meaning import require_decisive

_PLAIN = Conditions(poison=None, surroundings=1)
_ACCUMULATING = _PLAIN._replace(accumulates=True)
_COPIES_TO_DIAGNOSE = 5  # of the outputs


class Checker:
    """Checks a kernel on one case. Its methods raise WrongResult, Skipped, or what the kernel or reference raised."""

    def __init__(self, fixture: Fixture) -> None:
        self.fixture = fixture
        self._last_results = form.EarlierResults()
        self._case_values: Inputs | None = None
        self._variant: Case | None = None  # of the case, while that is being checked
        self.draw = 0  # of the latest call; the fresh ones are odd, which differ even for a case with fixed values
        self.was_right = self.is_empty = self.varies = False
        self.output_bytes = self.bytes_surely_written = 0
        self.max_error = self.margin = 0.0
        self.meets_tolerance: bool | None = None  # that the case states, on every call so far

    def check(self) -> None:
        """Everything that comes before the timing."""
        rules, is_given_gradients = self.fixture.rules, bool(self.fixture.case.call.parts.incoming)
        self.first_call()
        if self.fixture.case.raises or not (rules.guards and rules.repeats):
            return
        self._later_calls()
        if not is_given_gradients:  # as a case that is being shrunk is
            self._with_other_incoming_gradients()

    def repeater(self) -> Callable[[], None]:
        """Makes the first call again each time that it is called, with no new run of the reference."""
        expected, other = self.fixture.expect(0), Checker(self.fixture)
        other.output_bytes, self.draw = self.output_bytes, 0

        def call() -> None:
            other._judge(self.fixture.observe(expected.original_inputs, Conditions()), expected, Conditions(), "")
            self.max_error, self.margin = max(self.max_error, other.max_error), max(self.margin, other.margin)

        return call

    @property
    def latest_case(self) -> Case:
        """Complete with a module's state and the incoming gradients."""
        return self._variant or self.fixture.case

    def _later_calls(self) -> None:
        fresh = Conditions(POISONS[1], surroundings=1, busy_stream=True)
        judged = self._fresh_call(1, fresh, "on fresh values in the same buffers")
        if self.fixture.guarded.met_other_streams:
            del judged
            judged = self._fresh_call(1, fresh._replace(delays_other_streams=True), "with its other stream held up")
        self._repeat(*judged)
        if self.fixture.case.backward:
            expected, first = judged
            observed = self.fixture.observe(expected.original_inputs, _ACCUMULATING)
            self._judge(observed, expected, _ACCUMULATING, "with leaves whose .grad is set", known_right=first)

    def _with_other_incoming_gradients(self) -> None:
        if not (variants := list(in_other_layouts(self.fixture.case))):
            return
        with self.fixture.making_room():
            for case in variants:
                self._variant, self.draw, other = case, 0, Checker(self.fixture.for_case(case))
                other.first_call()
                self.margin = max(self.margin, other.margin)
                del other
        self._variant = None

    def first_call(self) -> None:
        fixture = self.fixture
        expected, inputs = fixture.set_up(), fixture.guarded.inputs
        # An argument that is written may be returned too, as another view of the same memory.
        blocks = {(each.data_ptr(), elements.distinct_bytes(each)) for each in expected.outputs.values()}
        self.output_bytes = sum(size for _, size in blocks)
        self.is_empty = not self.output_bytes or not fixture.case.elements
        changed = 0 if fixture.rules.strict else bytes_changed(inputs, expected.inputs, fixture.written)
        conditions = Conditions()
        observed = fixture.observe(None, conditions)
        self._judge(observed, expected, conditions, "")
        # A result that lies in an input may have been right there already.
        new = (form.new_tensors(*each) for each in ((expected.result, expected.inputs), (observed.result, inputs)))
        self.bytes_surely_written = changed + min(sum(map(elements.distinct_bytes, each)) for each in new)
        self.was_right = True
        is_worth_keeping = not fixture.written and fixture.case.elements <= elements.LARGE
        self._case_values = expected.inputs if is_worth_keeping else None

    def restore_inputs(self) -> Thunk | None:
        """Puts the case's own values back, to be timed. Fresh ones may take another time, as a False in a mask does.

        Returns what puts them back after each call, if a call overwrites any that it reads.
        """
        fixture, inputs = self.fixture, self.fixture.guarded.inputs
        values, self._case_values = self._case_values or fixture.values(0), None
        inputs.refill(values)
        names = [name for name in (*fixture.written, *fixture.overwritable) if name not in fixture.destinations]
        pairs = {id(inputs.tensors()[name]): (inputs.tensors()[name], values.tensors()[name]) for name in names}
        return partial(_overwrite_each, list(pairs.values())) if pairs else None

    def check_after_timing(self) -> None:
        self._fresh_call(5, Conditions(surroundings=2), "after the timing")

    def check_replay(self, replay: Replay, recorded: Arguments) -> None:
        """`recorded` are the arguments of the call that is replayed, which held the case's own values."""
        fixture = self.fixture
        self.draw = 3 if fixture.guarded.inputs.all_on_device else 0
        values = fixture.values(self.draw)
        fixture.guarded.inputs.refill(values)
        for each in form.new_tensors(replay.result, recorded):
            if not (isinstance(replay.result, Gradients) and form.repeats_elements(each)):  # which may be our zeros
                elements.poison(each, POISONS[0])
        fixture.enter(Stage.REPLAY)
        replay.run()
        streams.synchronize(fixture.device)
        expected = fixture.expect(self.draw, values)
        try:
            with skip_if_out_of_memory(fixture.device):
                self._ask_judge(replay.result, recorded, expected)
                expected.compare(collect(replay.result, recorded, fixture.written))
        except WrongResult as wrong:
            self.check_after_timing()  # a kernel that had worn out before it was captured is no fault of the graph
            wrong.amend(cause=Cause.WRONG_REPLAY)
            raise

    def _fresh_call(self, draw: int, conditions: Conditions, when: str) -> tuple[Expected, Outputs]:
        """The kernel goes first, so that the right answer is nowhere in memory."""
        self.draw, values = draw, self.fixture.values(draw)
        observed = self.fixture.observe(values, conditions)
        expected = self.fixture.expect(draw, values)
        return expected, self._judge(observed, expected, conditions, when)

    def _repeat(self, expected: Expected, first: Outputs) -> None:
        """Plain calls on the same values, as the timing will make them."""
        rules, fewest = self.fixture.rules, 2 if self.fixture.device.type == "cuda" else 1
        deadline, plain = time.perf_counter() + rules.repeats_s, None
        excused: set[str] = set()  # the outputs that were seen to vary, and may
        for repeat in range(rules.repeats):
            if repeat >= fewest and time.perf_counter() > deadline:
                break
            call = partial(self.fixture.observe, expected.original_inputs, _PLAIN)
            again = self._judge(call(), expected, _PLAIN, f"on call {repeat + 3}", known_right=plain or first)
            # Some of torch takes another path while its allocations are watched, so only plain calls must agree.
            plain = plain or again
            differing = {name: elements.differing(each, plain[name]) for name, each in again.items()}
            changed = {name: mask for name, mask in differing.items() if mask is not None}
            for name in (name for name in changed if name not in excused):
                if not expected.may_vary(name, changed):
                    is_whole = again[name].shape == expected.outputs[name].shape  # and no checksum
                    label = "" if name == RESULT else name
                    wrong = summarise(changed[name], again[name], plain[name], label) if is_whole else None
                    raise WrongResult(Cause.NONDETERMINISTIC, "between two calls on the same values", elements=wrong)
                excused.add(name)
                self.varies = True

    def _judge(
        self,
        observed: Observed,
        expected: Expected,
        conditions: Conditions,
        when: str,
        known_right: Outputs | None = None,
    ) -> Outputs:
        """Returns digests of the kernel's outputs."""
        fixture = self.fixture
        fixture.enter(Stage.COMPARING)
        inputs, written, strict = fixture.guarded.inputs, fixture.written, fixture.rules.strict
        # An operator that only writes its arguments may return what it likes.
        result = None if expected.result is None else observed.result
        with skip_if_out_of_memory(fixture.device):
            fixture.guarded.require_intact_bands(observed)
            if fixture.case.raises:
                form.compare_refusals(observed.result, expected.result, strict)
                form.compare_arguments(inputs, expected.inputs, strict, written)
                if strict:
                    require_unchanged(inputs, expected.inputs, ())
                return {}
            self._compare_forms(result, expected)
            if observed.changed_later:
                raise self._unfinished()
            got = collect(result, inputs, written)
            kept = elements.digests(got)
            if not (known_right and elements.identical(kept, known_right)):
                self._compare_values(result, got, expected, conditions, when)
            self._require_unchanged(expected)
        self._last_results.require_fresh(form.new_tensors(result, inputs))
        return kept

    def _compare_forms(self, result: Any, expected: Expected) -> None:
        fixture, inputs = self.fixture, self.fixture.guarded.inputs
        strict = fixture.rules.strict and not fixture.case.backward  # autograd gives a gradient the strides it needs
        if isinstance(result, Gradients):
            require_gradients(result, expected.result, fixture.case.sweep.optional_backward)
        form.compare_results(result, expected.result, strict)
        sides = form.Side(result, inputs), form.Side(expected.result, expected.inputs)
        form.compare_ownership(*sides, fixture.written, fixture.overwritable, strict)
        form.compare_arguments(inputs, expected.inputs, fixture.rules.strict, fixture.written)

    def _compare_values(self, result: Any, got: Outputs, expected: Expected, conditions: Conditions, when: str) -> None:
        fixture = self.fixture
        if (stated := fixture.case.sweep.tolerance) and self.meets_tolerance is not False:
            self.meets_tolerance = all(meets(stated, got[name], each) for name, each in expected.outputs.items())
        try:
            self._ask_judge(result, fixture.guarded.inputs, expected)
            if difference := as_close_as_torch(fixture, got, expected, conditions):
                fixture.precision = "tf32"
            difference = difference or expected.compare(got, wants_margin=not self.was_right)
        except WrongResult as wrong:
            copies = None
            with suppress(TooLarge), skip_if_out_of_memory(fixture.device):  # it is wrong, whether or not we learn why
                require_room(_COPIES_TO_DIAGNOSE * self.output_bytes, fixture.device)
                copies = snapshot(got)
            self._require_unchanged(expected)  # that would be the cause
            if copies and isinstance(wrong, Mismatch):
                if is_rounded_by_cudnn(fixture, copies, expected, conditions):
                    fixture.precision = "tf32"
                    return self._compare_values(result, copies, expected, conditions, when)
                if fixture.rules.guards and not wrong.outcome.bias:
                    diagnose(fixture, wrong, copies, expected, conditions, self.was_right)
            wrong.amend(message=", ".join(filter(None, [when, wrong.outcome.message])))
            raise
        if difference.max_error and not (self.was_right or fixture.case.stress or fixture.case.backward):
            with full_precision(fixture.device):
                require_decisive(expected.standard, got)
        self.max_error, self.margin = max(self.max_error, difference.max_error), max(self.margin, difference.margin)

    def _ask_judge(self, result: Any, inputs: Arguments, expected: Expected) -> None:
        if judge := self.fixture.judge:
            self.fixture.enter(Stage.JUDGING)
            with full_precision(self.fixture.device):
                ask_judge(judge, result, inputs, expected)
            self.fixture.enter(Stage.COMPARING)

    def _require_unchanged(self, expected: Expected) -> None:
        fixture = self.fixture
        excepted = [*fixture.written, *fixture.overwritable]
        require_unchanged(fixture.guarded.inputs, expected.inputs, excepted, advises=not fixture.rules.strict)

    def _unfinished(self) -> WrongResult:
        if self.fixture.device.type == "cuda":
            return WrongResult(Cause.SIDE_STREAM, "the output changed after the current stream was done with the call")
        return WrongResult(Cause.EARLY_RETURN, "the output changed after the call had returned")


def _overwrite_each(pairs: list[tuple[Any, Any]]) -> None:
    for tensor, values in pairs:
        overwrite(tensor, values)
