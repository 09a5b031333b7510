"""Puts one process of `kbench sanitize` under the sanitizer, with all its threads and forks.

Each process keeps a report of its own up to date in the folder that REPORTS_VARIABLE names, in case it dies.
"""

import atexit
import os
import pickle
import signal
import threading
import uuid
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from multiprocessing.process import BaseProcess
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

from ...loading import tracebacks
from ...model.detail import located, signal_name
from ...model.sanitized import REPORTS_VARIABLE, Sanitized
from ...model.stops import Skipped
from ...model.text import one_line
from ..fake_gpu.limits import lacks_a_gpu
from ..fake_gpu.tensors import HostAndGpuTensors
from ..interpreter.log import Log, begin, log
from . import install_with_card

_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)  # a pool ends by others


class Reporter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.restart()

    def restart(self) -> None:
        """Begins an empty report, as a fork must, since its parent reports what came before."""
        begin(stops_at_fault=False)
        self._file, self._seen, self._lock = self._folder / uuid.uuid4().hex, Log(), threading.Lock()
        self.failure = ""
        self.children: list[Any] = []  # multiprocessing's handles on those that this process started

    def save(self) -> None:
        with self._lock, suppress(FileNotFoundError):  # kbench has stopped waiting for this process
            for code in (each.returncode for each in self.children if -(each.returncode or 0) in _CRASHES):
                self.failure = self.failure or f"a child process was killed by {signal_name(code)}"
            seen = self._seen  # `assert_matches` has a log of its own for a while
            seen.found, seen.refusals = log.found | seen.found, seen.refusals | log.refusals
            found = seen.faults, seen.harmless, log.launches, log.partly_checked, list(seen.refusals.values())
            self._file.write_bytes(pickle.dumps(Sanitized(*found, log.block_pointers, self.failure)))
            self._file.replace(self._file.with_suffix(".report"))

    def note(self, error: BaseException, where: str = "") -> bool:
        """Records an exception that nothing caught. Returns False if it comes from a limit of the fake GPU."""
        if isinstance(error, Skipped):  # the log has the reason
            return False
        if skip := lacks_a_gpu(error):
            log.refusals[""] = skip.message + located(skip.location)
            return False
        said = f"{type(error).__name__}: {one_line(tracebacks.message(error), 300)}{located(tracebacks.locate(error))}"
        self.failure = self.failure or where + said
        return True


@cache
def watch() -> Reporter:
    """Installs the sanitizer and the fake GPU for the rest of the process."""
    install_with_card()
    from .. import autotuners
    from ..fake_gpu import whole_program
    from ..interpreter import kernels
    from .tuning import EveryConfiguration

    reporter = Reporter(Path(os.environ[REPORTS_VARIABLE]))
    kernels.listeners.append(reporter.save)
    atexit.register(reporter.save)
    os.register_at_fork(after_in_child=reporter.restart)
    autotuners.steer(EveryConfiguration())
    whole_program.install()
    _wrap_run(threading.Thread, "start", partial(_run_thread, reporter))
    _wrap_run(BaseProcess, "_bootstrap", partial(_run_process, reporter))
    _note_children(reporter)
    warnings.filterwarnings("ignore", ".*CUDA is not available")
    return reporter


def _wrap_run(kind: type, starter: str, wrapper: Callable[[Callable[[], None]], None]) -> None:
    """Has each thread or process call `wrapper(run)` for its `run`, which a subclass may have overridden."""
    original = getattr(kind, starter)

    def start(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.run = partial(wrapper, self.run)
        return original(self, *args, **kwargs)

    setattr(kind, starter, start)


def _note_children(reporter: Reporter) -> None:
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
        reporter.note(error, "in a thread, ")
        raise


def _run_process(reporter: Reporter, run: Callable[[], None]) -> None:
    try:
        run()
    except Exception as error:
        reporter.note(error, "in a child process, ")
        raise
    finally:
        reporter.save()  # multiprocessing leaves without running `atexit`
