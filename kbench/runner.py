"""Takes one implementation through its cases: checks each, times it if it is right, and returns an `Outcome`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from . import emulate
from .calls import signature
from .calls.invocation import synchronize
from .calls.memory import is_out_of_memory
from .calls.modules import takes_state
from .calls.torch_state import lift_recompile_limit
from .check import stressing
from .check.cache import Workspaces
from .check.checker import Checker
from .check.fixture import Fixture
from .check.guards.bands import Overrun
from .check.own_kernel import has_own_kernel
from .check.reference import NEEDS_JUDGE
from .check.refusals import is_static_assert, refusal_in
from .check.series import History
from .check.stand_in import Attempt, StandIn, StandInFixture, WatchedFixture, launches_triton
from .emulate.fake_gpu.limits import lacks_a_gpu
from .formats.implementations import InterpretedKernel
from .formats.tables import OpInfoTable
from .loading import tracebacks
from .model.backends import MAX_INTERPRETED
from .model.errors import UsageError
from .model.implementation import Implementation
from .model.job import Job, Settings
from .model.outcome import TABLE_STAGES, Cause, Outcome, Remark, Stage
from .model.progress import Activity
from .model.stops import JobStopped, Skipped, WrongResult
from .model.sweeps import Case
from .model.text import one_line
from .model.timer import Thunk, Timing
from .timing.measure import measure
from .timing.rounds import CaptureFailed, no_turns

Announce = Callable[[Stage | Activity], None]

_SLOW_TO_MAKE_ELEMENTS = 2**22  # a CPU takes longer to draw such inputs than to find out that they are not needed
_INT32_ELEMENTS = 2**31  # from here on, a kernel's 32-bit offsets overflow


class Runner:
    """Runs the cases of one implementation in this process. It is made from one job, and serves the others too."""

    def __init__(
        self, job: Job, announce: Announce = lambda news: None, kernel: Callable[..., Any] | None = None
    ) -> None:
        """Loads the job's table, and its implementation unless a `kernel` is given in the place of that."""
        self.implementation, self.settings, self.device = job.implementation, job.settings, torch.device(job.device)
        self.op, self.kernel = self.implementation.table.load(), kernel or self.implementation.load()
        if job.settings.precision:
            self.op = replace(self.op, precision=job.settings.precision)
        self.has_passed = False  # a case that is not empty
        self.is_process_sound = True  # it may take another job
        self.last_case: Case | None = None  # as it was last called, with a module's state and incoming gradients
        self.last_draw = 0
        self.stand_in = StandIn()
        self._announce, self._stage = announce, Stage.STARTING
        self._history = History()
        self._is_announced = True  # the stage, since the last report of an activity
        self._workspaces = Workspaces(self._report, job.settings.cache)

    @property
    def has_triton_kernels(self) -> bool:
        """Whether the implementation has defined a kernel that Triton's interpreter would run."""
        return emulate.has_user_kernels()

    def fixture(self, case: Case, stands_in: bool = False) -> Fixture:
        rules = self.implementation.rules if self.has_passed else self.implementation.first_rules
        rules = replace(rules, guards=self.settings.guards, repeats=0 if case.stress else rules.repeats)
        kind, kernel = self._way_to_call(stands_in or self.stand_in.is_needed)
        return kind(self.op, case, kernel, self.device, self.settings.seed, rules, self._enter, self._workspaces)

    def check_addresses(self, case: Case) -> Outcome:
        """Checks the addresses of a case that is too large to interpret, on tensors with no storage."""
        from .emulate.sanitize.addresses import check_addresses

        return check_addresses(self.kernel, self.op.reference, case)

    def run(self, case: Case, settings: Settings | None = None, take_turn: Thunk = no_turns) -> Outcome:
        """Checks and times one case. It raises only CaptureFailed, after which the process is of no more use."""
        if stressing.has_variants(case):
            try:
                variants = stressing.variants_of(self.fixture(case))
            except Exception as error:
                return self.outcome_of(error, self.fixture(case))
            return stressing.outcome_of_variants(variants, self.run)
        attempt = self._attempt(self.fixture(case), settings or self.settings, take_turn)
        if not self.implementation.rules.strict and self.has_triton_kernels:
            untimed = self.settings._replace(timed=False)
            attempt = self.stand_in.reconsider(attempt, lambda: self._attempt(self.fixture(case, True), untimed))
        self.last_case, self.last_draw = attempt.checker.latest_case, attempt.checker.draw
        return stressing.with_stress_findings(attempt.outcome, case)

    def _way_to_call(self, stands_in: bool) -> tuple[type[Fixture], Callable[..., Any]]:
        return StandInFixture if stands_in else WatchedFixture, self.kernel

    def _launches_triton(self, fixture: Fixture, report: emulate.Report) -> bool:
        return launches_triton(fixture, report)

    def _has_own_kernel(self, fixture: Fixture) -> bool:
        return has_own_kernel(fixture)

    def _measure(self, checker: Checker, settings: Settings, take_turn: Thunk) -> tuple[Timing, tuple[Remark, ...]]:
        return measure(checker, self.implementation.table, settings, take_turn)

    def _attempt(self, fixture: Fixture, settings: Settings, take_turn: Thunk = no_turns) -> Attempt:
        self._stage = Stage.STARTING
        self.implementation.reset()
        lift_recompile_limit()
        if self.op.judge:  # so that a kernel that draws random numbers fails in the same way again
            torch.manual_seed(self.settings.seed)
        checker = Checker(fixture, self._history)
        with emulate.recording(lambda: interpreter_refusal(fixture.case)) as report:
            try:
                outcome = self._check_and_time(checker, report, settings, take_turn)
            except Exception as error:
                outcome = self.outcome_of(error, fixture)
            outcome = self._with_interpreter_report(outcome, report, fixture.case)
            return Attempt(checker, checker.annotate(outcome), report.launched, bool(report.skip))

    def _check_and_time(
        self, checker: Checker, report: emulate.Report, settings: Settings, take_turn: Thunk
    ) -> Outcome:
        fixture, case = checker.fixture, checker.fixture.case
        if not (fixture.rules.strict or takes_state(self.kernel, self.op.reference, case.call)):
            signature.require_fit(self.kernel, case.call)
        is_slow_to_make = self.has_triton_kernels and case.elements > _SLOW_TO_MAKE_ELEMENTS
        if is_slow_to_make and self._launches_triton(fixture, report) and (refusal := interpreter_refusal(case)):
            raise refusal
        if stressing.has_property_test(case):
            stressing.test_property(fixture)
            return Outcome(remarks=report.remarks)
        (checker.first_call if settings.is_revisit else checker.check)()
        if case.raises or checker.is_empty:
            return Outcome(remarks=(Remark.REFUSED if case.raises else Remark.EMPTY,))
        self.has_passed = True
        if isinstance(self.implementation, InterpretedKernel):
            return Outcome()
        if report.launched:  # the interpreter's time would say nothing
            return Outcome(remarks=report.remarks)
        remarks = self._torch_only_remarks(fixture)
        if not (settings.timed and case.is_timed):
            return Outcome(remarks=remarks)
        timing, of_timing = self._measure(checker, settings, take_turn)
        return Outcome(remarks=(*of_timing, *remarks), timing=timing)

    def _torch_only_remarks(self, fixture: Fixture) -> tuple[Remark, ...]:
        """Returns the remarks for a solution that leaves all of its work to torch's operators."""
        if not (fixture.rules.is_solution and fixture.rules.guards) or self._has_own_kernel(fixture):
            return ()
        return (
            (Remark.TORCH_ONLY, Remark.UNUSED_KERNEL) if self.implementation.declares_kernel() else (Remark.TORCH_ONLY,)
        )

    def _with_interpreter_report(self, outcome: Outcome, report: emulate.Report, case: Case) -> Outcome:
        """Lets the interpreter's report overrule an outcome, since a wrapper may have caught its exception."""
        if report.faults:
            return report.faults[0].outcome
        if report.skip and (outcome.cause is None or outcome == report.skip):
            must_run = self.implementation.rules.strict
            return replace(report.skip, cause=Cause.EXCEPTION, error="InterpreterError") if must_run else report.skip
        if outcome.is_broken:
            may_have_strayed = not self.is_process_sound or case.elements >= _INT32_ELEMENTS
            return replace(outcome, wants_second_look=self.device.type == "cuda" and may_have_strayed)
        return outcome

    def outcome_of(self, error: Exception, fixture: Fixture) -> Outcome:
        """Returns the outcome of a case that ended with this exception."""
        case = fixture.case
        if isinstance(error, WrongResult):
            if isinstance(error, Overrun) and error.may_go_further and self.device.type == "cpu":
                self.is_process_sound = False
            return error.outcome
        if (fault := emulate.launch_fault(error)) and self._stage not in TABLE_STAGES:
            root = tracebacks.root_cause(error)
            return (refusal_in(root, fixture) if is_static_assert(root) else None) or fault.outcome
        if isinstance(error, Skipped):
            lacks_judge = self.implementation.table.can_take_judge and not (self.op.judge or case.stress)
            if error.outcome.cause is Cause.RANDOM_REFERENCE and lacks_judge:
                return Outcome(Cause.NEEDS_JUDGE, NEEDS_JUDGE, location=tracebacks.line_of(case.sweep.declared_at))
            return error.outcome
        if isinstance(error, CaptureFailed):
            self.is_process_sound = False
            if error.left_a_stream_running and self.settings.guards:
                return Outcome(Cause.SIDE_STREAM, "in a graph capture, the current stream never waits for another")
            raise error
        return self._skip_for(error, fixture) or self._error_for(error, case)

    def _skip_for(self, error: Exception, fixture: Fixture) -> Outcome | None:
        """Returns a skip if the exception means that the kernel is not meant for this case or this machine."""
        root, case = tracebacks.root_cause(error), fixture.case
        if not self.implementation.rules.strict and self._stage not in TABLE_STAGES:
            skip = signature.declined(root, self.kernel, case.call) or self.implementation.excuse(root)
            if skip := skip or (lacks_a_gpu(error) if self.has_triton_kernels else None):
                return skip
        if is_out_of_memory(error) or not self._device_answers():
            self.is_process_sound = False
            return None
        return (
            (signature.lacks_backward(root, case) or refusal_in(root, fixture)) if self._stage is Stage.KERNEL else None
        )

    def _error_for(self, error: Exception, case: Case) -> Outcome:
        """Returns the outcome of an exception. The stage that it came in tells whose fault it is."""
        root, table, stage = tracebacks.root_cause(error), self.implementation.table, self._stage
        out_of_memory = is_out_of_memory(error)
        kind, message = type(root).__name__, one_line(tracebacks.message(root), 400)
        if stage in TABLE_STAGES and not out_of_memory:
            if case.stress:
                return Outcome(Cause.MEANINGLESS, f"the table does not take these inputs: {kind}")
            if stage is Stage.REFERENCE and isinstance(table, OpInfoTable):
                return Outcome(Cause.TORCH_REFUSES, message)
            if table.is_users:
                line = tracebacks.in_table(error, case.sweep.declared_at)
                return Outcome(Cause.EXCEPTION, message, stage=stage, error=kind, location=line, in_table=True)
        has_user_code = table.is_users or not self.implementation.rules.strict
        cause = Cause.OUT_OF_MEMORY if out_of_memory else Cause.EXCEPTION
        return Outcome(
            cause, message, stage=stage, error=kind, location=tracebacks.locate(error) if has_user_code else None
        )

    def _enter(self, stage: Stage) -> None:
        if stage is not self._stage or not self._is_announced:
            self._stage, self._is_announced = stage, True
            self._announce(stage)

    def _report(self, activity: str) -> None:
        self._is_announced = False
        self._announce(Activity(activity))

    def _device_answers(self) -> bool:
        """Whether the device still works. After an illegal access, every later call on a GPU raises."""
        try:
            synchronize(self.device)
        except Exception:
            return False
        return True


def load_failure(error: Exception, implementation: Implementation) -> Outcome:
    """Returns the outcome of every case of an implementation whose import or build raised this exception."""
    if isinstance(error, JobStopped):
        return error.outcome
    if is_out_of_memory(root := error.__cause__ or error):
        message = one_line(tracebacks.message(root), 400)
        return Outcome(Cause.OUT_OF_MEMORY, message, stage=Stage.STARTING, error=type(root).__name__)
    if isinstance(error, UsageError):
        return implementation.excuse(error) or Outcome(Cause.LOAD_FAILED, str(error))
    return Outcome(Cause.BUILD_FAILED, tracebacks.compiler_errors(error) or str(error), subject=implementation.name)


def interpreter_refusal(case: Case) -> Skipped | None:
    """Returns the skip for a case that is too large to interpret."""
    if case.elements <= MAX_INTERPRETED:
        return None
    message = f"too large for Triton's interpreter, which takes up to {MAX_INTERPRETED:,} elements"
    return Skipped(Cause.NEEDS_GPU, message, wants_second_look=True)
