"""The parent's handle on one worker process."""

import math
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from multiprocessing import Pipe
from pathlib import Path
from threading import Event
from typing import IO, Any, TypeVar

from ..model.errors import UsageError, WorkerKilled
from ..model.outcome import Cause, Outcome, Stage
from ..model.text import one_line
from ..worker.messages import Call, Done, Ready, Returned, Start, Turn
from .fork_server import ForkServers, import_path, worker_environment
from .fork_server_main import STOP, Surroundings
from .protocol import Cancelled

T = TypeVar("T")

START_TIMEOUT_S = 900  # imports and builds
_EXIT_TIMEOUT_S = 5
_POLL_S = 0.5


class WorkerLost(Exception):
    """The process died or hung."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class WorkerProcess:
    def __init__(self, servers: ForkServers, start: Start) -> None:
        self.start, self.server = start, servers.get(start)
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - lives as long as the process
        (self._connection, its_connection), (self._control, its_control) = Pipe(), Pipe()
        with its_connection, its_control:
            self.server.fork(its_connection.fileno(), its_control.fileno(), self._output.fileno())
        self._has_spoken = False
        self.send(Surroundings(str(Path.cwd()), import_path(), worker_environment(start)))
        self.send(start)

    def send(self, message: object) -> None:
        self._is_idle = False
        if not isinstance(message, Turn):
            self._stage = Stage.STARTING
            self._output.truncate(0)
        with suppress(OSError):  # a dead worker is found out when its answer is due
            self._connection.send(message)

    def receive(self, timeout_s: float, cancel: Event | None = None) -> Any:
        """The next message that is no stage. Raises WorkerLost."""
        deadline, paused_with = time.monotonic() + timeout_s, 0.0
        while (left := deadline - time.monotonic()) > 0:
            if cancel and cancel.is_set():
                raise Cancelled
            if not self._connection.poll(min(left, _POLL_S)):
                if self._has_spoken and self._signal(0) is not None:  # a child of its own holds the connection open
                    raise WorkerLost(self._cause_of_death())
                continue
            try:
                message, self._has_spoken = self._connection.recv(), True
            except (EOFError, OSError):
                raise WorkerLost(self._cause_of_death()) from None
            if not isinstance(message, Stage):
                self._is_idle = isinstance(message, Returned | UsageError | Ready | Done)
                return message
            # Neither waiting for the device nor measuring its ceiling counts against a case.
            self._stage = message
            if message is Stage.WAITING:
                deadline, paused_with = math.inf, left
            elif deadline == math.inf:
                deadline = time.monotonic() + paused_with
            elif message is Stage.CEILING:
                deadline += START_TIMEOUT_S
        raise WorkerLost(Outcome(Cause.TIMEOUT, stage=self._stage, timeout_s=timeout_s))

    def call(self, function: Callable[[], T], imports_user_code: bool = False) -> T:
        """Raises UsageError, for a worker that dies too."""
        self.send(Call(function, imports_user_code))
        try:
            answer: Returned | UsageError = self.receive(math.inf)
        except WorkerLost as loss:
            code, last_words = loss.outcome.exit_code or 0, loss.outcome.message
            ending = f"was killed by signal {-code}" if code < 0 else "exited"
            problem = f"the process {ending} while importing the kernels and tables"
            error = WorkerKilled if loss.outcome.cause is Cause.KILLED else UsageError
            raise error(f"{problem}: {last_words}" if last_words else problem) from None
        if isinstance(answer, UsageError):
            raise answer
        value: T = answer.value
        return value

    def set_frozen(self, frozen: bool) -> None:
        self._signal(signal.SIGSTOP if frozen else signal.SIGCONT)

    def close(self) -> None:
        """An idle worker leaves by itself, which lets a profiler or a sanitizer finish its report."""
        self._connection.close()
        if self._is_idle:
            self._wait(_EXIT_TIMEOUT_S)
        with suppress(EOFError, OSError), self._control, self._output:
            self._control.send(STOP)
            while self._has_spoken:  # until it is gone, and its memory with it; the server may be starting otherwise
                self._control.recv()

    def _signal(self, number: int) -> int | None:
        """Returns the exit code, or None while it lives."""
        try:
            self._control.send(number)
            code: int | None = self._control.recv()
        except (EOFError, OSError):  # the server is gone, and has taken its workers along
            return self.server.process.wait()
        return code

    def _wait(self, timeout_s: float) -> int | None:
        deadline = time.monotonic() + timeout_s
        while (code := self._signal(0)) is None and time.monotonic() < deadline:
            time.sleep(0.002)
        return code

    def _cause_of_death(self) -> Outcome:
        code = self._wait(10)
        last_words = _last_line(self.server.output if self.server.process.poll() else self._output)
        cause = Cause.KILLED if code == -signal.SIGKILL else Cause.CRASHED
        return Outcome(cause, last_words, stage=self._stage, exit_code=code)


def call_in_worker(servers: ForkServers, start: Start, function: Callable[[], T], imports_user_code: bool = False) -> T:
    """Keeps torch, and anything that a user's file may do, out of this process."""
    with closing(WorkerProcess(servers, start)) as worker:
        return worker.call(function, imports_user_code)


def _last_line(output: IO[bytes]) -> str:
    output.seek(max(output.seek(0, os.SEEK_END) - 4096, 0))
    return one_line(output.read().decode(errors="replace").strip().rpartition("\n")[2], 300)
