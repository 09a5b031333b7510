"""One side's pytest process, which runs the test that the gate asks for. `pytest_plugin/timed.py` is the other end."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from ..model.checkout import Checkout
from ..model.errors import UsageError
from ..model.job import Machine
from ..model.outcome import WORKER_LOST, Cause, Outcome, Stage
from ..model.text import one_line
from ..runs.executors.deadline import START_TIMEOUT_S

_POLL_S = 0.5
_EXIT_WAIT_S = 10  # for the teardown of the session's fixtures


class Collected(NamedTuple):
    """What pytest has collected."""

    tests: list[str]
    failure: str  # why it would not run them
    loaded: list[Path]


class Run(NamedTuple):
    """A request to run a test once."""

    test: str
    is_first: bool  # so it compiles and tunes its kernels, and is not timed


class Ran(NamedTuple):
    """One run of a test."""

    outcome: Outcome
    kernels: dict[str, tuple[float, int]]  # by name: the total time in µs, and the number of launches
    machine: Machine = Machine()
    loaded: Sequence[Path] = ()
    is_sound: bool = True  # the process can run more tests


class PytestProcess:
    """Starts pytest in a checkout, and starts it again after a test has ended it."""

    def __init__(self, checkout: Checkout, arguments: Sequence[str], seed: int) -> None:
        self._start_message = checkout, arguments, seed
        self._process: subprocess.Popen[bytes] | None = None
        self.loaded: set[Path] = set()
        self._start()

    def collected(self) -> Collected:
        """Waits for the collection. Call it once, before any test is run."""
        if isinstance(answer := self._receive(START_TIMEOUT_S), Outcome):
            return Collected([], answer.message or "it did not finish collecting", [])
        self.loaded.update(answer.loaded)
        return answer  # type: ignore[no-any-return]

    def run(self, request: Run, timeout_s: float) -> Ran:
        if not self._process:
            self._start()
            if failure := self.collected().failure:
                raise UsageError(f"pytest could not start again: {failure}")
        with suppress(OSError):  # a dead process is found out when its answer is due
            self._connection.send(request)
        answer = self._receive(timeout_s)
        ran: Ran = Ran(answer, {}) if isinstance(answer, Outcome) else answer
        self.loaded.update(ran.loaded)
        if ran.outcome.cause in WORKER_LOST or not ran.is_sound:
            self.close(0)
        return ran

    def close(self, wait_s: float = _EXIT_WAIT_S) -> None:
        if process := self._process:
            self._process = None
            self._connection.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(wait_s)
            if process.poll() is None:
                for each in (*(own := psutil.Process(process.pid)).children(recursive=True), own):
                    with suppress(psutil.Error):
                        each.kill()
                process.wait()
            self._output.close()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - `close` closes it
        with theirs:
            command = [sys.executable, "-m", "kbench.pytest_plugin.timed", str(theirs.fileno())]
            environment = {"PYTHONHASHSEED": "0", **os.environ}  # a test's id may follow the order of a set
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": self._output, "stderr": self._output}
            self._process = subprocess.Popen(command, pass_fds=[theirs.fileno()], env=environment, **streams)
        self._connection.send(self._start_message)

    def _receive(self, timeout_s: float) -> Any:
        """Returns the next answer, or an `Outcome` if the process ends or hangs. A wait for the device has no limit."""
        assert self._process
        left_s, is_waiting = timeout_s, False
        with suppress(EOFError, OSError):
            while left_s > 0:
                if self._connection.poll(_POLL_S):
                    if not isinstance(answer := self._connection.recv(), bool):
                        return answer
                    is_waiting = answer
                elif self._process.poll() is not None:  # a child of its own holds the connection open
                    raise EOFError
                elif not is_waiting:
                    left_s -= _POLL_S
            return Outcome(Cause.TIMEOUT, stage=Stage.KERNEL, timeout_s=timeout_s)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WAIT_S)
        return Outcome(Cause.CRASHED, self._last_words(), stage=Stage.KERNEL, exit_code=self._process.returncode)

    def _last_words(self) -> str:
        """Returns the last line of the output that names an error."""
        self._output.seek(0)
        lines = self._output.read().decode(errors="replace").splitlines()
        return one_line(next((each for each in reversed(lines) if "error" in each.lower()), ""), 300)
