"""Puts one process of `kbench sanitize` under the sanitizer, with all its threads and forks.

Each process keeps a report of its own up to date in the folder that REPORTS_VARIABLE names, in case it dies.
"""

import atexit
import os
import pickle
import signal
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from ...loading import tracebacks
from ...model.detail import located, signal_name
from ...model.outcome import Remark
from ...model.sanitized import REPORTS_VARIABLE, Sanitized
from ...model.stops import Skipped
from ...model.text import one_line
from ..fake_gpu.limits import lacks_a_gpu
from ..fake_gpu.tensors import HostAndGpuTensors
from ..launchable import launch_fault
from ..reports import recording
from . import install_for_a_program

# SIGTERM and SIGKILL are left out, since a pool uses them to end its healthy workers.
_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_PROGRAM_REMARKS = (Remark.BLOCK_POINTERS, Remark.NOT_COMPILED, Remark.OTHER_TARGET)


class Reporter:
    """Records all launches of this process, and keeps a file with their report up to date."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._open_recording = folder, ExitStack()
        self.restart()

    def restart(self) -> None:
        """Begins an empty report, as a fork must, since its parent reports what came before."""
        self._file, self._lock = self._folder / uuid.uuid4().hex, threading.Lock()
        self._open_recording.close()
        self._report = self._open_recording.enter_context(recording(stops_at_fault=False, after_launch=self.save))
        self.failure = ""
        self.children: list[Any] = []  # multiprocessing's handles on those that this process started

    def save(self) -> None:
        """Notes any child that has crashed as a failure, and atomically replaces this process's report file."""
        with self._lock, suppress(FileNotFoundError):  # kbench has stopped waiting for this process
            for child in self.children:
                if child.returncode and -child.returncode in _CRASH_SIGNALS:
                    self.failure = self.failure or f"a child process was killed by {signal_name(child.returncode)}"
            # A program may catch a launch's error and go on. If it failed, as a test runner does, it did not recover.
            report, rejected = self._report, list(self._report.rejected.values())
            caught = [each._replace(kind=Remark.CAUGHT_LAUNCH_ERROR) for each in rejected]
            sanitized = Sanitized(
                faults=[*report.faults, *rejected] if self.failure else report.faults,
                harmless=report.harmless if self.failure else [*report.harmless, *caught],
                launches=report.launches,
                partly_checked=report.partly_checked,
                refusals=list(report.refusals.values()),
                remarks=[each for each in report.remarks if each in _PROGRAM_REMARKS],
                failure=self.failure,
            )
            self._file.write_bytes(pickle.dumps(sanitized))
            self._file.replace(self._file.with_suffix(".report"))

    def note_exception(self, error: BaseException, where: str = "") -> bool:
        """Records an exception that nothing caught. Returns False if the report says more than its traceback."""
        if isinstance(error, Skipped):  # the report has the reason
            return False
        if fault := launch_fault(error):
            self._report.rejected.setdefault(fault.identity, fault)  # an autotuner may have had no other configuration
            self.failure = self.failure or f"{where}the launch of {fault.kernel} raised {type(error).__name__}"
            return False
        if skip := lacks_a_gpu(error):
            self._report.refusals[""] = skip.message + located(skip.location)
            return False
        said = f"{type(error).__name__}: {one_line(tracebacks.message(error), 300)}{located(tracebacks.locate(error))}"
        self.failure = self.failure or where + said
        return True


@cache
def watch() -> Reporter:
    """Installs the sanitizer and the fake GPU for the rest of the process."""
    install_for_a_program()
    reporter = Reporter(Path(os.environ[REPORTS_VARIABLE]))
    atexit.register(reporter.save)
    os.register_at_fork(after_in_child=reporter.restart)
    _wrap_run(threading.Thread, "start", partial(_run_thread, reporter))
    _wrap_run(BaseProcess, "_bootstrap", partial(_run_process, reporter))
    _note_children(reporter)
    return reporter


def _wrap_run(kind: type, starter: str, wrapper: Callable[[Callable[[], None]], None]) -> None:
    """Has each thread or process call `wrapper(run)` for its `run`, which a subclass may have overridden."""
    original = getattr(kind, starter)

    def start(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.run = partial(wrapper, self.run)
        return original(self, *args, **kwargs)

    setattr(kind, starter, start)


def _note_children(reporter: Reporter) -> None:
    """Has the reporter track each `multiprocessing` child, so that it can report one that crashes."""
    original = BaseProcess.start

    def start(self: Any) -> None:
        original(self)
        reporter.children.append(self._popen)

    BaseProcess.start = start  # type: ignore[method-assign]
    Finalize(None, reporter.save, exitpriority=-1)  # which runs once the last of them has been joined


def _run_thread(reporter: Reporter, run: Callable[[], None]) -> None:
    try:
        with HostAndGpuTensors():  # torch keeps its modes for each thread
            run()
    except Exception as error:
        reporter.note_exception(error, "in a thread, ")
        raise


def _run_process(reporter: Reporter, run: Callable[[], None]) -> None:
    try:
        run()
    except Exception as error:
        reporter.note_exception(error, "in a child process, ")
        raise
    finally:
        reporter.save()  # multiprocessing leaves without running `atexit`
