"""The parent's handle on a worker process. Whatever happens to the process, a job gets an outcome."""

import math
import os
import signal
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from threading import Event
from typing import Any

from .. import machine
from ..catalog import Table
from ..results.schema import KILLED, TIMED_OUT
from ..text import one_line
from .child import python_command
from .messages import MEASURING_CEILING, WAITING_FOR_DEVICE, Job, Outcome, Ready, Setup, ShrinkJob, Shrunk, Stage, Turn
from .turns import take_turns

_START_TIMEOUT_S = 900  # imports and builds
_EXIT_TIMEOUT_S = 5
_POLL_S = 0.5
_MOST_LOSSES = 10  # each costs a start, and a kernel of the user's may crash on every case


class _Lost(Exception):
    """The process died or hung."""


class Cancelled(Exception):
    """Another thread has ended the run."""


class _Process:
    def __init__(self, setup: Setup, cancel: Event) -> None:
        self._cancel = cancel
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - lives as long as the process
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                python_command("kbench.runner.worker_main", str(theirs.fileno()), setup.tree),
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                env=_environment(setup),
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
        self.send(setup)

    def send(self, message: Setup | Job | ShrinkJob | Turn) -> None:
        self._idle = False
        if not isinstance(message, Turn):
            self._doing = "starting"
            self._output.truncate(0)
        with suppress(OSError):  # a dead worker is found out when its answer is due
            self._connection.send(message)

    def receive(self, timeout_s: float) -> Any:
        deadline, put_by = time.monotonic() + timeout_s, 0.0
        while (left := deadline - time.monotonic()) > 0:
            if self._cancel.is_set():
                raise Cancelled
            if self._connection.poll(min(left, _POLL_S)):
                try:
                    message = self._connection.recv()
                except (EOFError, OSError):
                    raise _Lost(self._cause_of_death(self._doing)) from None
                if not isinstance(message, Stage):
                    self._idle = isinstance(message, Ready | Outcome)
                    return message
                self._doing = message.doing
                if self._doing == WAITING_FOR_DEVICE:
                    deadline, put_by = math.inf, left
                elif deadline == math.inf:
                    deadline = time.monotonic() + put_by
                elif self._doing == MEASURING_CEILING:
                    deadline += _START_TIMEOUT_S
            elif self._process.poll() is not None:  # a child of its own holds the connection open
                raise _Lost(self._cause_of_death(self._doing))
        raise _Lost(f"{TIMED_OUT} after {timeout_s:g} s while {self._doing}")

    def set_frozen(self, frozen: bool) -> None:
        self._process.send_signal(signal.SIGSTOP if frozen else signal.SIGCONT)

    def stop(self, at_once: bool) -> None:
        """An idle worker leaves by itself, which lets a profiler or a sanitizer finish its report."""
        self._connection.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=_EXIT_TIMEOUT_S if self._idle and not at_once else 0)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._output.close()

    def _cause_of_death(self, doing: str) -> str:
        try:
            code = self._process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            return f"the worker stopped answering while {doing}"
        if code == -signal.SIGKILL:
            cause = f"{KILLED} (SIGKILL, often for lack of memory)"
        elif code < 0:
            name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
            cause = f"the worker crashed ({name}, {signal.strsignal(-code)})"
        else:
            cause = f"the worker exited with status {code}"
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - 4096, 0))
        last_words = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        return f"{cause} while {doing}" + (f": {one_line(last_words, 300)}" if last_words else "")


class Worker:
    """Starts at once, so that its imports and builds overlap other work, and again after each loss."""

    def __init__(self, setup: Setup, cancel: Event | None = None) -> None:
        self._setup, self._cancel = setup, cancel or Event()
        self._process: _Process | None = _Process(setup, self._cancel)
        self.is_ready = False
        self.ready = Ready()
        self._losses: Counter[Table] = Counter()
        self._uncapturable: set[Table] = set()

    def run(self, job: Job, timeout_s: float) -> Outcome:
        return take_turns([self.turns(job, timeout_s)])[0]

    def turns(self, job: Job, timeout_s: float) -> Generator[None, None, Outcome]:
        """Yields whenever a paced job waits for its turn."""
        if self._setup.backend.is_foreign:
            if self._losses[job.table] >= (1 if self._setup.warms_up else _MOST_LOSSES):
                return Outcome("skip", f"not run: the kernel had already brought down its worker {_MOST_LOSSES} times")
            job = replace(job, may_capture=job.may_capture and job.table not in self._uncapturable)
        if job.table not in self.ready.broken:
            self.wait_until_ready()
        if self._process is None or job.table in self.ready.broken:
            return Outcome("error", self.ready.broken[job.table])
        self._process.send(job)
        try:
            while isinstance(answer := self._process.receive(timeout_s), Turn):
                # Idle OpenMP threads spin for milliseconds, on the very cores that the other side is bound to.
                self._process.set_frozen(self._setup.device == "cpu")
                yield
                self._process.set_frozen(False)
                self._process.send(answer)
            outcome: Outcome = answer
        except _Lost as loss:
            outcome = Outcome("error", str(loss), spoilt=True)
        if outcome.spoilt:
            self.close()
        if outcome.capture_failed:
            self._uncapturable.add(job.table)
            return (yield from self.turns(replace(job, may_capture=False), timeout_s))
        self._losses[job.table] += outcome.spoilt
        return outcome

    def shrink(self, job: ShrinkJob, timeout_s: float) -> Shrunk | None:
        """The best that was found before the budget ran out or the process was lost."""
        self.wait_until_ready()
        if self._process is None or job.table in self.ready.broken:
            return None
        self._process.send(job)
        best, deadline = None, time.monotonic() + job.budget_s + timeout_s
        try:
            while isinstance(answer := self._process.receive(deadline - time.monotonic()), Shrunk):
                best = answer
        except _Lost:
            answer = Outcome("error", spoilt=True)
        if answer.spoilt:
            self.close()
        return best

    def wait_until_ready(self) -> None:
        if self.is_ready or len(self.ready.broken) == len(self._setup.tables):
            return
        self._process = self._process or _Process(self._setup, self._cancel)
        try:
            self.ready, self.is_ready = self._process.receive(_START_TIMEOUT_S), True
        except _Lost as loss:  # it would only fail again for each case
            self.ready = replace(self.ready, broken=dict.fromkeys(self._setup.tables, str(loss)))
            self.close()

    def close(self) -> None:
        if self._process:
            self._process.stop(at_once=self._setup.target is not None)
        self._process, self.is_ready = None, False


def _environment(setup: Setup) -> dict[str, str]:
    interpreted = setup.backend.interpreted
    environment = {**os.environ, "TRITON_INTERPRET": str(int(interpreted)), "PYTHONUNBUFFERED": "1"}
    if interpreted or setup.target:
        environment["OMP_NUM_THREADS"] = "1"
    elif setup.device == "cpu":
        environment.setdefault("OMP_NUM_THREADS", str(machine.cpu_threads()))
        if setup.timed:  # two OpenMP threads that land on one core stall every call for milliseconds
            environment.setdefault("OMP_PROC_BIND", "spread")
            environment.setdefault("OMP_PLACES", "cores")
    return environment
