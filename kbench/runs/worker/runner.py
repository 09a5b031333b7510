"""One implementation inside a worker: check a case, and time it if it is right."""

from collections.abc import Callable
from dataclasses import replace

import torch

from ... import emulate
from ...calls import signature
from ...calls.memory import is_out_of_memory
from ...calls.modules import takes_state
from ...check.checker import Checker
from ...check.configurations import Configurations
from ...check.fixture import Fixture
from ...check.gradients import describe_incoming
from ...check.guarded_call import Overrun
from ...check.own_kernel import has_own_kernel
from ...check.reference import NEEDS_JUDGE
from ...check.stand_in import Attempt, StandIn, StandInFixture, launches_triton
from ...check.streams import synchronize
from ...emulate.fake_gpu.limits import lacks_a_gpu
from ...emulate.sanitize.rotation import Rotation
from ...formats.implementations import InterpretedKernel
from ...loading import tracebacks
from ...model.backends import MAX_INTERPRETED
from ...model.job import Job, Settings
from ...model.outcome import TABLE_STAGES, Cause, Outcome, Remark, Stage
from ...model.stops import Skipped, WrongResult
from ...model.sweeps import Case
from ...model.timer import Thunk
from ...timing.measure import measure
from ...timing.rounds import CaptureFailed, no_turns
from . import exceptions, recompiles

_SMALL = 2**16  # elements of a case that may be run again to test the kernel's state
_SLOW_TO_MAKE = 2**22  # elements
_MAY_OVERFLOW = 2**31


class Runner:
    """Runs the cases of one implementation. It is made from one job, and serves all the others too."""

    def __init__(self, job: Job, announce: Callable[[Stage], None] = lambda stage: None) -> None:
        self.implementation, self.settings, self.device = job.implementation, job.settings, torch.device(job.device)
        self.op, self.kernel = self.implementation.table.load(), self.implementation.load()
        self.has_passed = False  # a case that is not empty
        self.is_process_sound = True  # it may take another job
        self.last_case: Case | None = None  # as it was last called, with a module's state and incoming gradients
        self.last_draw = 0
        self._announce, self._stage = announce, Stage.STARTING
        self._once_right: Case | None = None
        self._rotation = Rotation()
        self.stand_in = StandIn()
        self.report = emulate.Report()

    def fixture(self, case: Case, stands_in: bool = False) -> Fixture:
        rules = self.implementation.rules if self.has_passed else self.implementation.first_rules
        rules = replace(rules, guards=self.settings.guards, repeats=0 if case.stress else rules.repeats)
        kind = StandInFixture if stands_in or self.stand_in.is_needed else Fixture
        return kind(self.op, case, self.kernel, self.device, self.settings.seed, rules, self._enter)

    def run(self, case: Case, settings: Settings | None = None, take_turn: Thunk = no_turns) -> Outcome:
        """Raises CaptureFailed, after which the process is of no more use."""
        attempt = self._attempt(self.fixture(case), settings or self.settings, take_turn)
        if not self.implementation.rules.strict:
            untimed = self.settings._replace(timed=False)
            attempt = self.stand_in.reconsider(attempt, lambda: self._attempt(self.fixture(case, True), untimed))
        checker, outcome, *_ = attempt
        self.last_case, self.last_draw = checker.latest_case, checker.draw
        is_small = not (case.raises or checker.is_empty or case.elements > _SMALL)
        if checker.was_right and is_small and not self._once_right:
            self._once_right = case
        if outcome.status in ("fail", "error") and not case.call.parts.incoming:
            return replace(outcome, findings=(*outcome.findings, *describe_incoming(checker.latest_case)))
        return outcome

    def _attempt(self, fixture: Fixture, settings: Settings, take_turn: Thunk = no_turns) -> Attempt:
        self._stage = Stage.STARTING
        self.implementation.reset()
        recompiles.lift_limit()
        if self.op.judge:  # so that a kernel that draws random numbers fails in the same way again
            torch.manual_seed(self.settings.seed)
        is_too_large = fixture.case.elements > MAX_INTERPRETED
        with emulate.recording(lambda: _too_large_to_interpret() if is_too_large else None) as self.report:
            attempt = self._recorded_attempt(fixture, settings, take_turn)
            self.report = replace(self.report)
        return attempt

    def _recorded_attempt(self, fixture: Fixture, settings: Settings, take_turn: Thunk) -> Attempt:
        checker = Checker(fixture)
        configurations = Configurations(checker, self._rotation)
        outcome = self._outcome(checker, configurations, settings, take_turn)
        # The log has the last word, since a wrapper may catch any exception.
        if self.report.faults:
            outcome = self.report.faults[0].outcome
        elif self.report.skip and (outcome.cause is None or outcome == self.report.skip):
            is_ours = self.implementation.rules.strict  # and must run
            outcome = (
                replace(self.report.skip, cause=Cause.EXCEPTION, error="InterpreterError")
                if is_ours
                else self.report.skip
            )
        elif outcome.status in ("fail", "error"):
            may_have_strayed = not self.is_process_sound or fixture.case.elements >= _MAY_OVERFLOW
            wants_second_look = self.device.type == "cuda" and may_have_strayed
            outcome = replace(outcome, configuration=configurations.forced, wants_second_look=wants_second_look)
        if checker.meets_tolerance is not None and outcome.status in ("pass", "fail"):
            stated = Remark.WITHIN_TOLERANCE if checker.meets_tolerance else Remark.OUTSIDE_TOLERANCE
            outcome = replace(outcome, remarks=(*outcome.remarks, stated))
        return Attempt(checker, outcome, self.report.launched, bool(self.report.skip))

    def _outcome(
        self, checker: Checker, configurations: Configurations, settings: Settings, take_turn: Thunk
    ) -> Outcome:
        case = checker.fixture.case
        try:
            if not (self.implementation.rules.strict or takes_state(self.kernel, self.op.reference, case.call)):
                signature.require_fit(self.kernel, case.call)
            if (
                emulate.has_user_kernels()
                and case.elements > _SLOW_TO_MAKE
                and launches_triton(checker.fixture, self.report)
            ):
                raise _too_large_to_interpret()
            return self._check_and_time(checker, configurations, settings, take_turn)
        except WrongResult as wrong:
            if isinstance(wrong, Overrun) and wrong.may_go_further and self.device.type == "cpu":
                self.is_process_sound = False
            return wrong.outcome if checker.was_right or self.report.faults else self._with_earlier_cases(wrong.outcome)
        except Skipped as skip:
            is_declared = self.implementation.table.can_take_judge and not self.op.judge
            if skip.outcome.cause is Cause.RANDOM_REFERENCE and is_declared:
                return Outcome(Cause.NEEDS_JUDGE, NEEDS_JUDGE, location=tracebacks.line_of(case.sweep.declared_at))
            return skip.outcome
        except CaptureFailed as failure:
            self.is_process_sound = False
            if failure.left_a_stream_running and self.settings.guards:
                return Outcome(Cause.SIDE_STREAM, "in a graph capture, the current stream never waits for another")
            raise
        except Exception as error:
            return self._after_exception(error, case)

    def _check_and_time(
        self, checker: Checker, configurations: Configurations, settings: Settings, take_turn: Thunk
    ) -> Outcome:
        (checker.first_call if settings.is_revisit else configurations.check)()
        case = checker.fixture.case
        if case.raises:
            return Outcome(remarks=(Remark.REFUSED,))
        if checker.is_empty:
            return Outcome(max_error=checker.max_error, margin=checker.margin, remarks=(Remark.EMPTY,))
        self.has_passed = True
        is_ours = isinstance(self.implementation, InterpretedKernel)
        timing, of_timing, of_work = None, tuple[Remark, ...](), self._who_did_the_work(checker.fixture)
        if settings.timed and case.is_timed and not (self.report.launched or is_ours):
            timing, of_timing = measure(checker, self.implementation.table, settings, take_turn)
        in_tf32 = checker.fixture.is_rounded_by_cudnn
        remarks = (*self.report.remarks * (not is_ours), *configurations.remarks, *of_timing, *of_work)
        remarks += (*[Remark.VARIES] * checker.varies, *[Remark.CUDNN_TF32] * in_tf32)
        return Outcome(max_error=checker.max_error, margin=checker.margin, remarks=remarks, timing=timing)

    def _who_did_the_work(self, fixture: Fixture) -> tuple[Remark, ...]:
        if not (fixture.rules.is_searched and fixture.rules.guards) or self.report.launched or has_own_kernel(fixture):
            return ()
        return (Remark.TORCH_ONLY, *[Remark.UNUSED_KERNEL] * self.implementation.declares_kernel())

    def _with_earlier_cases(self, wrong: Outcome) -> Outcome:
        """A kernel that has stopped working fails each further case at its first call."""
        may_be_worn_out = wrong.cause in (Cause.WRONG_VALUES, Cause.UNWRITTEN_OUTPUT, Cause.STALE_RESULT)
        if not (self._once_right and self.settings.guards and may_be_worn_out):
            return wrong
        try:
            Checker(self.fixture(self._once_right)).first_call()
        except WrongResult as again:
            sharper = (
                x for x in (Cause.NONDETERMINISTIC, Cause.STALE_RESULT) if x in (wrong.cause, again.outcome.cause)
            )
            findings = (*wrong.findings, "a call that was right earlier is now wrong too")
            return replace(wrong, cause=next(sharper, Cause.WRONG_LATER), findings=findings)
        except Exception:  # the cause stands as it was found
            pass
        return wrong

    def _after_exception(self, error: Exception, case: Case) -> Outcome:
        root, may_decline = tracebacks.root_cause(error), not self.implementation.rules.strict
        is_the_kernels = may_decline and self._stage not in TABLE_STAGES
        if is_the_kernels and (skip := signature.declined(root, self.kernel, case.call)):
            return skip
        if is_the_kernels and (skip := self.implementation.excuse(root)):
            return skip
        if is_the_kernels and emulate.has_user_kernels() and (skip := lacks_a_gpu(error)):
            return skip
        if is_out_of_memory(error) or not self._device_answers():
            self.is_process_sound = False
        elif self._stage is Stage.KERNEL and (skip := signature.not_meant_for(root, case)):
            return skip
        return exceptions.outcome_of(error, self._stage, case, self.implementation)

    def _enter(self, stage: Stage) -> None:
        if stage is not self._stage:
            self._stage = stage
            self._announce(stage)

    def _device_answers(self) -> bool:
        """An illegal access poisons every later call on a GPU."""
        try:
            synchronize(self.device)
        except Exception:
            return False
        return True


def _too_large_to_interpret() -> Skipped:
    message = f"too large for Triton's interpreter, which takes up to {MAX_INTERPRETED:,} elements"
    return Skipped(Cause.NEEDS_GPU, message, wants_second_look=True)
