"""A worker process: answers its parent's requests until the connection closes."""

import atexit
import gc
import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection

import torch

from ..._compat.opinfo import unfreeze_backend_flags
from ...calls.hangs import report_hangs_to
from ...calls.torch_state import lift_recompile_limit_on_first_use
from ...emulate import fake_gpu, inspect, sanitize
from ...formats.implementations import InterpretedKernel, UserKernel
from ...isolation.judge import Judge, fork_processes
from ...loading import loaded
from ...loading.importing import distrust_bytecode
from ...loading.mirror import enter_checkout
from ...model.errors import UsageError
from ...model.implementation import Implementation
from ...model.job import Job
from ...model.outcome import Outcome
from ...model.sweeps import Case
from ...runner import Runner, load_failure
from ...stress import case_of, cases_of
from ...system import machine, threads
from ...timing import ceiling
from ...timing.rounds import CaptureFailed, no_turns
from .inspector import Inspector
from .messages import (
    Call,
    Done,
    Perform,
    Prepare,
    Ready,
    Returned,
    Run,
    Start,
    Turn,
    Yielded,
)

_WORTH_COLLECTING_ELEMENTS = 2**22  # a smaller case holds too little memory to justify a garbage collection


def serve(parent: Connection) -> None:
    """Answers the parent's requests until it closes the connection, and then exits."""
    worker = _Worker(parent, parent.recv())
    with suppress(EOFError, ConnectionError):
        while True:
            parent.send(worker.answer(parent.recv()))
    # Tearing torch down takes longer than a small run, and only a memory checker or a profiler needs it.
    if not worker.is_being_watched:
        atexit._run_exitfuncs()
        os._exit(0)


class _Worker:
    """The state of a worker process: its settings, and a runner for each implementation that it has loaded."""

    def __init__(self, parent: Connection, start: Start) -> None:
        self._parent, self._start = parent, start
        self._runners: dict[Implementation, Runner | Inspector] = {}
        self.is_being_watched = False
        warnings.simplefilter("ignore")  # nobody reads them, and they would bury a crash's last words
        distrust_bytecode()
        unfreeze_backend_flags()
        report_hangs_to(parent.send)
        lift_recompile_limit_on_first_use()
        if start.checkout:
            enter_checkout(start.checkout)
        if start.has_user_code and not start.target:
            loaded.start_recording(with_data=bool(start.checkout))
        if start.target:
            inspect.install(start.target)

    def answer(self, request: Call | Prepare | Run | Perform) -> Returned | UsageError | Ready | Done:
        match request:
            case Call():
                return self._call(request)
            case Prepare():
                return self._prepare(request)
            case Run():
                return self._run(request)
            case Perform():
                return self._perform(request)

    def _call(self, request: Call) -> Returned | UsageError:
        if self._start.has_user_code and not self._start.target:  # a file may launch its kernel as it is imported
            if (device := torch.device(self._start.device)).type == "cuda":
                torch.cuda.set_device(device)
            else:
                threads.use(machine.cpu_threads())
                threads.start_helpers()
                sanitize.install_with_card()
        try:
            return Returned(request.function())
        except UsageError as error:
            return error

    def _prepare(self, request: Prepare) -> Ready:
        """Sets up the device, the threads and any sanitizer, and loads and builds each implementation.

        The reply describes the machine, and names the implementations that did not load or build.
        """
        first = request.jobs[0]
        self.is_being_watched = not first.settings.guards
        ceiling.CEILINGS.update(request.ceilings)
        kind: Callable[..., Runner | Inspector] = Inspector if first.settings.target else Runner
        if first.settings.second_look:
            os.environ.update(fake_gpu.ENVIRONMENT)
        if request.scratch:  # before this process has a thread or a GPU's context, which a fork would break
            kind = partial(Judge, processes=fork_processes(first, request.scratch, self._parent))
        if first.settings.target:
            threads.use(1)
            os.environ["KBENCH_FAST_PATH"] = "0"  # it launches nothing, and need not wait for that build
        elif torch.device(first.device).type == "cuda":
            torch.cuda.set_device(first.device)
        elif isinstance(first.implementation, InterpretedKernel):
            threads.use(1)
            sanitize.install()
        else:
            threads.use(machine.cpu_threads())
            if first.settings.timed:
                threads.bind()
            if isinstance(first.implementation, UserKernel):
                sanitize.install_with_card()
        broken = {job.implementation: problem for job in request.jobs if (problem := self._load(job, kind))}
        return Ready(
            machine.describe_software() if first.settings.target else machine.describe_machine(first.device), broken
        )

    def _load(self, job: Job, kind: Callable[..., Runner | Inspector]) -> Outcome | None:
        """Loads and builds a job's implementation. Returns the outcome for all its cases if that fails."""
        implementation = job.implementation
        try:
            implementation.require_runnable(job.device)
            self._runners[implementation] = kind(job, self._parent.send)
            cases_of(implementation.table, job.variation)
            implementation.build()
        except Exception as error:
            return load_failure(error, implementation)
        return None

    def _run(self, request: Run) -> Done:
        job = request.job
        runner, case = self._runners[job.implementation], case_of(job)
        if not isinstance(runner, Runner):
            return Done(runner.run(case), True, {})
        try:
            outcome = runner.run(case, job.settings, self._take_turn if request.takes_turns else no_turns)
        except CaptureFailed:
            return Done(None, False, {})
        return self._done(runner, case, replace(outcome, loaded=loaded.newly_loaded()))

    def _perform(self, request: Perform) -> Done:
        runner = self._runners[request.job.implementation]
        assert isinstance(runner, Runner)
        with suppress(UsageError):  # the table has been edited, and no longer loads
            for value in request.task(runner, request.job):
                self._parent.send(Yielded(value))
        return Done(None, runner.is_process_sound, {})

    def _done(self, runner: Runner, case: Case, outcome: Outcome) -> Done:
        if outcome.is_broken and case.elements > _WORTH_COLLECTING_ELEMENTS:
            gc.collect()  # a traceback holds the case's tensors in a cycle
        if runner.device.type == "cuda" and runner.is_process_sound:
            torch.cuda.empty_cache()  # a captured graph's pool is of no use to the next case
        return Done(outcome, runner.is_process_sound, ceiling.CEILINGS)

    def _take_turn(self) -> None:
        self._parent.send(Turn())
        self._parent.recv()
