"""Checks and times a solution whose calls run in another process."""

import atexit
import gc
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .. import emulate
from ..calls.cuda_graphs import is_capturing
from ..calls.hangs import notify
from ..calls.invocation import synchronize
from ..check.checker import Checker
from ..check.fixture import Fixture
from ..check.guards.guard import Timed
from ..check.stand_in import Attempt
from ..model.job import Job, Settings
from ..model.outcome import TABLE_STAGES, Cause, Outcome, Remark, Stage
from ..model.progress import Importing
from ..model.stops import JobStopped
from ..model.sweeps import Case
from ..model.timer import ISOLATED_TIMERS, Thunk, Timing
from ..runner import Announce, Runner
from ..timing.ceiling import require_possible_bandwidth
from ..timing.disturbance import GpuMonitor, nvml_sampler
from ..timing.flops import is_possible
from ..timing.lock import preemptible, shared_use, take_share
from ..timing.measure import exclusively, new_timing
from ..timing.rounds import no_turns
from .admission import admitted, slots_for
from .fixture import RemoteFixture, RemoteKernel
from .packing import input_bytes
from .process import KernelProcess
from .replies import Reported
from .rounds import MAX_US
from .server import CaseSpec, Server
from .timing import Baseline, SolutionTimer, check_sample, row_rounds


class Processes(NamedTuple):
    solution: KernelProcess
    baseline: KernelProcess


def fork_processes(job: Job, scratch: Path, parent: Connection) -> Processes:
    """Forks a judge's two children. Neither keeps the connection to the `parent`, which holds the results."""
    baseline = KernelProcess(job, None, [parent])
    solution = KernelProcess(job, scratch, [parent, baseline.connection])
    if not job.settings.guards:
        atexit.register(solution.close)
    return Processes(solution, baseline)


class Judge(Runner):
    """A `Runner` that never loads its implementation."""

    def __init__(self, job: Job, announce: Announce, processes: Processes) -> None:
        """Loads the problem here, and then the solution in its own process."""
        self._solution, self._baseline = processes
        super().__init__(job, announce, RemoteKernel(self._solution))
        self._solution.say_waiting = self._say_waiting
        self._passed_points: list[Mapping[str, Any]] = []
        self._has_baseline_loaded = self._found_own_kernel = self._has_room = False
        with shared_use(self.device, self._say_waiting):  # a file may warm its kernel up as it is imported
            try:
                self._solution.ask(Server.load)
            except Reported as reported:
                if reported.outcome.status != "skip":
                    raise JobStopped(**vars(self._believed(reported.outcome))) from None
                self._solution.broken = reported  # for its first call, since the problem itself may be skipped first

    @property
    def has_triton_kernels(self) -> bool:
        return self._solution.has_triton_kernels

    def run(self, case: Case, settings: Settings | None = None, take_turn: Thunk = no_turns) -> Outcome:
        with self._room_for(case, take_turn):
            outcome = super().run(case, settings, take_turn)
            if outcome.cause is Cause.RANDOM_REFERENCE and not case.in_eval_mode:
                again = super().run(replace(case, in_eval_mode=True), settings, take_turn)
                outcome = outcome if again.cause is outcome.cause else again.with_remarks(Remark.EVAL_MODE)
        if outcome.status == "pass":
            self._passed_points.append(case.point)
        elif outcome.cause is Cause.NEEDS_GPU and case.point in self._passed_points and not _is_derived(case):
            return Outcome(Cause.DECLINED, f"{outcome.message}, although it needed none at the same sizes before")
        if outcome.status == "pass" and self._solution.reuses_output and Remark.REUSED_OUTPUT not in outcome.remarks:
            outcome = outcome.with_remarks(Remark.REUSED_OUTPUT)
        return outcome

    def check_addresses(self, case: Case) -> Outcome:
        with suppress(JobStopped):
            return self._believed(self._solution.ask(Server.check_addresses, CaseSpec(case.id)).outcome)
        return Outcome(Cause.NEEDS_GPU)

    def outcome_of(self, error: Exception, fixture: Fixture) -> Outcome:
        if isinstance(error, Reported) and self._stage is Stage.REFERENCE:  # from the baseline's process
            if error.outcome.cause is Cause.OUT_OF_MEMORY:
                return Outcome(Cause.TOO_LARGE, f"too large for {self.device}: out of memory in timing the reference")
            return replace(error.outcome, stage=Stage.REFERENCE, in_table=True)
        if isinstance(error, Reported):
            return self._believed(error.outcome, fixture.case)
        return super().outcome_of(error, fixture)

    @contextmanager
    def _room_for(self, case: Case, take_turn: Thunk) -> Iterator[None]:
        """Holds a share of a GPU's memory for a case. The two sides of a gate take none, since they run together."""
        if self.device.type != "cuda" or take_turn is not no_turns or self._has_room:
            yield
            return
        slots = slots_for(input_bytes(case.call), torch.cuda.get_device_properties(self.device).total_memory)
        with admitted(self.device, slots, self._say_waiting):
            self._has_room = True  # for the variants of a stress case too
            try:
                yield
            finally:
                self._has_room = False
                gc.collect()  # a traceback holds the case's tensors in a cycle
                if self.is_process_sound:
                    torch.cuda.empty_cache()

    def _believed(self, outcome: Outcome, case: Case | None = None) -> Outcome:
        """Returns what a child reported, or a failure if that is a skip to which the solution has no right."""
        is_untried = not self.has_passed
        may_skip = {
            Cause.UNSUPPORTED: is_untried,
            Cause.NEEDS_GPU: is_untried or self.has_triton_kernels,
            Cause.NOT_IMPLEMENTED: bool(case and _is_derived(case)),
        }
        if outcome.status != "skip":  # it may not blame the problem
            return replace(outcome, stage=Stage.KERNEL) if outcome.stage in TABLE_STAGES else outcome
        if outcome.cause and may_skip.get(outcome.cause):
            return replace(outcome, stage=None)
        return Outcome(Cause.DECLINED, outcome.message or "it raises NotImplementedError", location=outcome.location)

    def _attempt(self, fixture: Fixture, settings: Settings, take_turn: Thunk = no_turns) -> Attempt:
        with shared_use(self.device, self._say_waiting), preemptible(self.device, self._give_way):
            attempt = super()._attempt(fixture, settings, take_turn)
            with suppress(JobStopped):
                self._enter(Stage.KERNEL)
                self._solution.release()
        self.is_process_sound &= not any(
            x.broken and x.broken.outcome.is_broken for x in (self._solution, self._baseline)
        )
        return attempt

    def _way_to_call(self, stands_in: bool) -> tuple[type[Fixture], Callable[..., Any]]:
        return RemoteFixture, RemoteKernel(self._solution, stands_in)

    def _launches_triton(self, fixture: Fixture, report: emulate.Report) -> bool:
        fixture.enter(Stage.KERNEL)
        return self._solution.ask(Server.launches_triton, CaseSpec(fixture.case.id))

    def _has_own_kernel(self, fixture: Fixture) -> bool:
        assert isinstance(fixture, RemoteFixture)
        self._found_own_kernel = fixture.has_own_kernel()
        return self._found_own_kernel

    def _measure(self, checker: Checker, settings: Settings, take_turn: Thunk) -> tuple[Timing, tuple[Remark, ...]]:
        fixture, device = checker.fixture, self.device
        assert isinstance(fixture, RemoteFixture)
        monitor, dtype = GpuMonitor(nvml_sampler(device)), fixture.case.dtype
        fixture.enter(Stage.TIMING)
        self._solution.release()
        with fixture.making_room(), ExitStack() as stack:
            lock = cache(lambda: stack.enter_context(exclusively(fixture, Stage.TIMING, take_turn)))
            timer = SolutionTimer(fixture, lock, monitor)
            baseline = self._baseline_of(fixture, timer, is_gate=take_turn is not no_turns)
            timer.finish(baseline)
            fixture.enter(Stage.TIMING)
            peak_bytes, launches = self._solution.ask(Server.profile)
            self._solution.release()
            fixture.enter(Stage.CEILING)
            rounds_us, is_corrected = baseline.times_of(timer.rounds)
            fastest = min(rounds_us), min(baseline.rounds_us)
            flops = baseline.flops if baseline.flops and is_possible(device, dtype, baseline.flops, *fastest) else None
            calls = row_rounds(rounds_us, baseline.rounds_us)
            written, name = checker.output_bytes, ISOLATED_TIMERS[device.type]
            timing = new_timing(fixture, monitor, name, calls, baseline.bytes_read + written, written, flops)
            if fixture.rules.guards:
                require_possible_bandwidth(device, checker.bytes_surely_written, *fastest)
        if fixture.rules.guards:
            with self._workspaces.uncached():
                while timer.samples:
                    check_sample(checker, timer.samples.pop())
            checker.check_after_timing(Timed(fixture.guarded.inputs, None))
        is_torch_only = fixture.rules.guards and not self._found_own_kernel
        timing = replace(
            timing,
            peak_bytes=peak_bytes,
            control_peak_bytes=baseline.peak_bytes,
            breakdown=tuple(x for x in launches if 0 < x.us < MAX_US and not (x.is_own and is_torch_only)),
        )
        return timing, (Remark.OUTSIDE_CLOCK,) if is_corrected else ()

    def _baseline_of(self, fixture: RemoteFixture, timer: SolutionTimer, is_gate: bool) -> Baseline:
        """Times the reference, unless that was done for an earlier solution. Each side of a gate times its own."""

        def measure() -> Baseline:
            try:
                if not self._has_baseline_loaded:
                    fixture.enter(Stage.STARTING)  # a CUDA context can take many seconds while others are being made
                    self._baseline.ask(Server.load)
                    self._has_baseline_loaded = True
            finally:
                fixture.enter(Stage.REFERENCE)
            return timer.beside_baseline(self._baseline)

        return measure() if is_gate else fixture.remember("the baseline", measure, lambda x: x.is_undisturbed)

    def _give_way(self) -> None:
        """Pauses the judge's own work for another process's timing."""
        if not (self._solution.is_running or self._baseline.is_running or is_capturing(self.device)):
            synchronize(self.device)
            take_share(self.device, self._say_waiting)

    def _say_waiting(self, is_waiting: bool) -> None:
        """Tells the parent of a wait for another process's timing, which counts against no timeout."""
        if is_waiting:
            self._announce(Stage.WAITING)
        elif self._solution.importing:
            notify(Importing(self._solution.importing, os.getpid()))
        else:
            self._announce(self._stage)


def _is_derived(case: Case) -> bool:
    """Whether `--stress` made a case, so that its problem does not list it."""
    return bool(case.stress and case.stress.rule)
