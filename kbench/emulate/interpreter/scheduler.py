"""Runs the programs of a launch in turn. One that waits for another is set aside, on a thread of its own."""

import threading
from collections import deque
from collections.abc import Callable, Iterable

from ...model.outcome import Program


class _Cancelled(BaseException):
    """Unwinds the stack of a suspended program, once another program has raised."""


class Scheduler:
    """Runs a launch's programs in order, and lets one that spins on a lock or a barrier yield to the others.

    Only one thread runs at any time, so a launch is deterministic.
    """

    def __init__(self, programs: Iterable[Program], run: Callable[[Program], None]) -> None:
        self._pending, self._run = iter(programs), run
        self._waiting: deque[threading.Semaphore] = deque()
        self._finished = threading.Event()
        self._error: BaseException | None = None

    @property
    def waiting(self) -> int:
        """The number of suspended programs."""
        return len(self._waiting)

    def run_all(self) -> None:
        self._work(next(self._pending, None))
        self._finished.wait()
        if self._error:
            raise self._error

    def give_way(self) -> None:
        """Suspends the calling program, and returns when the other programs have had a turn."""
        turn = threading.Semaphore(0)
        self._waiting.append(turn)
        if program := next(self._pending, None):
            threading.Thread(target=self._work, args=(program,), daemon=True).start()
        else:
            self._waiting.popleft().release()
        turn.acquire()
        if self._error:
            raise _Cancelled

    def _work(self, program: Program | None) -> None:
        """Runs `program` and all that have not started, and then resumes a suspended one."""
        try:
            while program:
                self._run(program)
                program = next(self._pending, None)
        except BaseException as error:
            self._error = self._error or error
        if self._waiting:
            self._waiting.popleft().release()
        else:
            self._finished.set()
