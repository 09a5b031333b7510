"""A kernel's trial on one case: a series of calls, each under other conditions, and all of them judged."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ..faults import Fault, Wrong
from ..inputs import Arguments, Inputs, make_inputs
from ..results.schema import VARIES
from ..spec import Case, Op
from . import elements, form, streams
from .allocations import POISONS
from .answer import Answer, Mismatch
from .arguments import bytes_changed, require_unchanged, written_by_reference
from .diagnosis import diagnose
from .guarded_call import Bench, Conditions, Observed
from .memory import bytes_to_check, is_out_of_memory, on_our_account, require_room
from .outputs import Outputs, collect
from .reference import run_reference, with_subnormals

RUNNING_REFERENCE = "running the reference"

_PLAIN = Conditions(poison=None, surroundings=1)


@dataclass(frozen=True)
class Rules:
    strict: bool = True  # strides and the types of errors are part of the answer
    guards: bool = True
    repeats: int = 2  # at most, after the call on fresh values. With 0 there is only the first call.
    repeats_s: float = 0.01  # past this, a CPU makes only one and a GPU two


class Trial:
    """Its methods raise Wrong, NoVerdict, or whatever the kernel or the reference raised."""

    def __init__(
        self,
        op: Op,
        case: Case,
        kernel: Callable[..., Any],
        device: torch.device,
        seed: int,
        rules: Rules = Rules(),
        announce: Callable[[str], None] = lambda stage: None,
    ) -> None:
        self.op, self.case, self.kernel, self.device, self.rules = op, case, kernel, device, rules
        self.seed, self._announce = seed, announce
        self._intercepts = rules.guards
        self._kept: list[torch.Tensor] = []  # the last result, whose memory the next must not be
        self._own_values: Inputs | None = None
        self.written: list[str] = []
        self.draw = 0  # of the latest call; the fresh ones are odd, which differ even for a case with fixed values
        self.was_right = self.is_empty = False
        self.output_bytes = self.bytes_surely_written = 0
        self.max_error = 0.0
        self.note = ""

    def values(self, draw: int) -> Inputs:
        with on_our_account(self.device), with_subnormals():
            return make_inputs(self.case, self.device, self.seed, draw)

    def check(self) -> None:
        """Everything that comes before the timing."""
        self.first_call()
        if self.case.raises or not (self.rules.guards and self.rules.repeats):
            return
        fresh = Conditions(POISONS[1], surroundings=1, hurried=True)
        judged = self._judged_call(1, fresh, "on fresh values in the same buffers")
        if self.bench.met_other_streams:
            judged = self._judged_call(1, fresh._replace(delays_other_streams=True), "with its other stream held up")
        self._repeat(*judged)

    def first_call(self) -> None:
        answer = self.learn_what_is_written()
        self.output_bytes = sum(map(elements.distinct_bytes, answer.outputs.values()))
        if not self.rules.strict:
            new = sum(map(elements.distinct_bytes, form.own_tensors(answer.result, answer.inputs)))
            self.bytes_surely_written = new + bytes_changed(self.bench.inputs, answer.inputs, self.written)
        self.is_empty = not self.output_bytes or not self.case.elements
        conditions = Conditions()
        self._judge(self.observe(None, conditions), answer, conditions, "")
        self.was_right = True
        self._own_values = None if self.written else answer.inputs

    def learn_what_is_written(self) -> Answer:
        """Makes the inputs and runs the reference, which shows the arguments that the operator writes."""
        self._announce("making the inputs")
        require_room(bytes_to_check(self.case), self.device)
        theirs = self.values(0)
        with on_our_account(self.device):
            self.bench = Bench(theirs, self.device, self.rules.guards, self.case.elements)
        versions = {name: each._version for name, each in theirs.tensors().items()}
        expected = self._run_reference(theirs)
        self.written = written_by_reference(self.bench.inputs, theirs, versions)
        if not (self.case.raises or collect(expected, theirs, self.written)):
            raise ValueError(f"it wrote no argument and returned {type(expected).__name__}, so nothing can be compared")
        return self._answer(expected, theirs, 0)

    def restore(self) -> None:
        """Puts the case's own values back, to be timed. Fresh ones may take another time, as a False in a mask does."""
        self.bench.inputs.refill(self._own_values or self.values(0))
        self._own_values = None

    def recheck(self) -> None:
        """After the timing, with its hundreds of calls."""
        self._judged_call(5, Conditions(surroundings=2), "after the timing")

    def check_replay(self, replay: Callable[[], object], result: Any, captured: Arguments) -> None:
        """`result` is what the call returned when it was captured on `captured`, which held the case's own values."""
        self.draw = 3 if self.bench.inputs.all_on_device else 0
        theirs = self.values(self.draw)
        self.bench.inputs.refill(theirs)
        for each in form.own_tensors(result, captured):
            elements.poison(each, POISONS[0])
        self._announce("replaying the captured graph")
        replay()
        streams.settle(self.device)
        answer = self._answer(self._run_reference(theirs), theirs, self.draw)
        try:
            with on_our_account(self.device):
                answer.judge(collect(result, captured, self.written))
        except Mismatch as mismatch:
            raise Wrong(Fault.REPLAY, mismatch.evidence, mismatch.max_error) from None

    def answer(self, draw: int) -> Answer:
        theirs = self.values(draw)
        return self._answer(self._run_reference(theirs), theirs, draw)

    def observe(self, values: Inputs | None, conditions: Conditions, bench: Bench | None = None) -> Observed:
        self._announce("running the kernel")
        call = partial((bench or self.bench).call, self.kernel, written=self.written, is_refusal=self._is_refusal)
        try:
            return call(values, conditions if self._intercepts else conditions._replace(poison=None))
        except RuntimeError as error:
            if not self._intercepts or "not resizable" not in str(error):
                raise
        self._intercepts = False  # it grows a tensor of its own, which one between bands cannot do
        return call(values or self.values(0), conditions._replace(poison=None))

    def _judged_call(self, draw: int, conditions: Conditions, when: str) -> tuple[Answer, Outputs]:
        """The kernel goes first, so that the right answer is nowhere in memory."""
        self.draw, theirs = draw, self.values(draw)
        observed = self.observe(theirs, conditions)
        answer = self._answer(self._run_reference(theirs), theirs, draw)
        return answer, self._judge(observed, answer, conditions, when)

    def _repeat(self, answer: Answer, first: Outputs) -> None:
        """Plain calls on the same values, as the timing will make them."""
        deadline, plain = time.perf_counter() + self.rules.repeats_s, None
        for repeat in range(self.rules.repeats):
            if repeat >= (2 if self.device.type == "cuda" else 1) and time.perf_counter() > deadline:
                break
            observed = self.observe(answer.untouched, _PLAIN)
            again = self._judge(observed, answer, _PLAIN, f"on call {repeat + 3}", known_right=plain or first)
            # Some of torch takes another path while its allocations are watched, so only plain calls must agree.
            plain = plain or again
            for name, each in again.items():
                if self.note or (changed := elements.differing(each, plain[name])) is None:
                    continue
                if not answer.may_reorder(name):
                    evidence = elements.describe(changed, each, plain[name])
                    raise Wrong(Fault.UNSTEADY, f"between two calls on the same values, {evidence}")
                self.note = VARIES

    def _judge(
        self, observed: Observed, answer: Answer, conditions: Conditions, when: str, known_right: Outputs | None = None
    ) -> Outputs:
        """Returns the kernel's outputs."""
        self._announce("comparing the results")
        ours, theirs, strict = self.bench.inputs, answer.inputs, self.rules.strict
        with on_our_account(self.device):
            self.bench.require_intact_bands(observed)
            if self.case.raises:
                form.compare_refusals(observed.result, answer.result, strict)
                form.compare_arguments(ours, theirs, strict, self.written)
                if strict:
                    require_unchanged(ours, theirs, ())
                return {}
            if answer.result is not None:  # one that only writes its arguments may return what it likes
                form.compare_results(observed.result, answer.result, strict)
                form.compare_ownership(observed.result, answer.result, ours, theirs, self.written, strict)
            form.compare_arguments(ours, theirs, strict, self.written)
            got = collect(observed.result if answer.result is not None else None, ours, self.written)
            got = {name: each.clone() if name in self.written else each for name, each in got.items()}
            if observed.at_return and not elements.identical(got, observed.at_return):
                raise self._unfinished()
            try:
                if not (known_right and elements.identical(got, known_right)):
                    self.max_error = max(self.max_error, answer.judge(got))
            except Mismatch as mismatch:
                require_unchanged(ours, theirs, self.written)  # that would be the cause
                if not self.rules.guards:
                    raise
                raise diagnose(self, mismatch, got, answer, conditions, when) from None
            require_unchanged(ours, theirs, self.written)
        results = form.own_tensors(observed.result, ours) if answer.result is not None else []
        form.require_fresh(results, self._kept)
        self._kept = results
        return got

    def _is_refusal(self, error: Exception) -> bool:
        """From a user's kernel, NotImplementedError asks for a skip."""
        asks_to_skip = isinstance(error, NotImplementedError) and not self.rules.strict
        return bool(self.case.raises) and not is_out_of_memory(error) and not asks_to_skip

    def _unfinished(self) -> Wrong:
        if self.device.type == "cuda":
            return Wrong(Fault.SIDE_STREAM, "the output changed after the current stream was done with the call")
        return Wrong(Fault.UNFINISHED, "the output changed after the call had returned")

    def _answer(self, result: Any, theirs: Inputs, draw: int) -> Answer:
        return Answer(self.op, result, theirs, self.written, partial(self.values, draw), self.rules.strict)

    def _run_reference(self, theirs: Inputs) -> Any:
        self._announce(RUNNING_REFERENCE)
        return run_reference(self.op.reference, theirs, self.device, self.case.raises)
