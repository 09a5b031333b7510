"""Checks a kernel on one case: a series of calls, each under other conditions, and all of them judged."""

import time

import torch

from ...model.outcome import Cause, Stage
from ...model.stops import WrongResult
from ...model.timer import Replay
from ..inputs import Arguments, Inputs
from ..memory import skip_if_out_of_memory
from ..numerics import elements
from ..outputs import Outputs, collect
from . import form, streams
from .allocations import POISONS
from .arguments import bytes_changed, require_unchanged
from .cudnn import is_rounded_by_cudnn
from .diagnosis import diagnose
from .expected import Expected, Mismatch
from .fixture import Fixture
from .guarded_call import Conditions, Observed

_PLAIN = Conditions(poison=None, surroundings=1)


class Checker:
    """Its methods raise WrongResult, Skipped, or whatever the kernel or the reference raised."""

    def __init__(self, fixture: Fixture) -> None:
        self.fixture = fixture
        self._last_results: list[torch.Tensor] = []  # whose memory the next must not be
        self._case_values: Inputs | None = None
        self.draw = 0  # of the latest call; the fresh ones are odd, which differ even for a case with fixed values
        self.was_right = self.is_empty = self.varies = False
        self.output_bytes = self.bytes_surely_written = 0
        self.max_error = self.margin = 0.0

    def check(self) -> None:
        """Everything that comes before the timing."""
        self.first_call()
        rules = self.fixture.rules
        if self.fixture.case.raises or not (rules.guards and rules.repeats):
            return
        fresh = Conditions(POISONS[1], surroundings=1, busy_stream=True)
        judged = self._fresh_call(1, fresh, "on fresh values in the same buffers")
        if self.fixture.guarded.met_other_streams:
            judged = self._fresh_call(1, fresh._replace(delays_other_streams=True), "with its other stream held up")
        self._repeat(*judged)

    def first_call(self) -> None:
        fixture = self.fixture
        expected = fixture.set_up()
        self.output_bytes = sum(map(elements.distinct_bytes, expected.outputs.values()))
        if not fixture.rules.strict:
            new = sum(map(elements.distinct_bytes, form.new_tensors(expected.result, expected.inputs)))
            self.bytes_surely_written = new + bytes_changed(fixture.guarded.inputs, expected.inputs, fixture.written)
        self.is_empty = not self.output_bytes or not fixture.case.elements
        conditions = Conditions()
        self._judge(fixture.observe(None, conditions), expected, conditions, "")
        self.was_right = True
        self._case_values = None if fixture.written else expected.inputs

    def restore_inputs(self) -> None:
        """Puts the case's own values back, to be timed. Fresh ones may take another time, as a False in a mask does."""
        self.fixture.guarded.inputs.refill(self._case_values or self.fixture.values(0))
        self._case_values = None

    def check_after_timing(self) -> None:
        self._fresh_call(5, Conditions(surroundings=2), "after the timing")

    def check_replay(self, replay: Replay, recorded: Arguments) -> None:
        """`recorded` are the arguments of the call that is replayed, which held the case's own values."""
        fixture = self.fixture
        self.draw = 3 if fixture.guarded.inputs.all_on_device else 0
        values = fixture.values(self.draw)
        fixture.guarded.inputs.refill(values)
        for each in form.new_tensors(replay.result, recorded):
            elements.poison(each, POISONS[0])
        fixture.enter(Stage.REPLAY)
        replay.run()
        streams.synchronize(fixture.device)
        expected = fixture.expect(self.draw, values)
        try:
            with skip_if_out_of_memory(fixture.device):
                expected.compare(collect(replay.result, recorded, fixture.written))
        except Mismatch as mismatch:
            mismatch.amend(cause=Cause.WRONG_REPLAY)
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
        for repeat in range(rules.repeats):
            if repeat >= fewest and time.perf_counter() > deadline:
                break
            observed = self.fixture.observe(expected.original_inputs, _PLAIN)
            again = self._judge(observed, expected, _PLAIN, f"on call {repeat + 3}", known_right=plain or first)
            # Some of torch takes another path while its allocations are watched, so only plain calls must agree.
            plain = plain or again
            for name, each in again.items():
                if self.varies or (changed := elements.differing(each, plain[name])) is None:
                    continue
                if not expected.may_vary(name):
                    wrong = elements.summarise(changed, each, plain[name])
                    raise WrongResult(Cause.NONDETERMINISTIC, "between two calls on the same values", elements=wrong)
                self.varies = True

    def _judge(
        self,
        observed: Observed,
        expected: Expected,
        conditions: Conditions,
        when: str,
        known_right: Outputs | None = None,
    ) -> Outputs:
        """Returns the kernel's outputs."""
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
            form.compare_results(result, expected.result, strict)
            form.compare_ownership(result, expected.result, inputs, expected.inputs, written, strict)
            form.compare_arguments(inputs, expected.inputs, strict, written)
            got = {name: x.clone() if name in written else x for name, x in collect(result, inputs, written).items()}
            if observed.at_return and not elements.identical(got, observed.at_return):
                raise self._unfinished()
            if not (known_right and elements.identical(got, known_right)):
                self._compare_values(got, expected, conditions, when)
            require_unchanged(inputs, expected.inputs, written)
        results = form.new_tensors(result, inputs)
        form.require_fresh(results, self._last_results)
        self._last_results = results
        return got

    def _compare_values(self, got: Outputs, expected: Expected, conditions: Conditions, when: str) -> None:
        fixture = self.fixture
        try:
            difference = expected.compare(got, wants_margin=not self.was_right)
        except Mismatch as mismatch:
            require_unchanged(fixture.guarded.inputs, expected.inputs, fixture.written)  # that would be the cause
            if is_rounded_by_cudnn(fixture, got, expected, conditions):
                fixture.precision = "tf32"
                return self._compare_values(got, expected, conditions, when)
            if fixture.rules.guards and not mismatch.outcome.bias:
                diagnose(fixture, mismatch, got, expected, conditions, self.was_right)
            mismatch.amend(message=when)
            raise
        self.max_error, self.margin = max(self.max_error, difference.max_error), max(self.margin, difference.margin)

    def _unfinished(self) -> WrongResult:
        if self.fixture.device.type == "cuda":
            return WrongResult(Cause.SIDE_STREAM, "the output changed after the current stream was done with the call")
        return WrongResult(Cause.EARLY_RETURN, "the output changed after the call had returned")
