"""Runs a user's program under the sanitizer, and gathers the reports of all its processes."""

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ..model.detail import signal_name
from ..model.errors import UsageError
from ..model.sanitized import REPORTS_VARIABLE, Command, Sanitized, combine
from ..worker import fake_gpu
from .descendants import adopt_orphans, children, kill_children

_REPORT_S = 5  # for an interrupted program to say what it had found
_BACKGROUND_S = 60  # for the processes that a program leaves running
_STARTUP = Path(__file__).parents[1] / "worker/sanitize/startup"


def sanitize(command: Command, keeps_stdout_clear: bool) -> Sanitized:
    if not importlib.util.find_spec("triton"):
        raise UsageError("sanitize needs Triton, which is not installed")
    if not (command.is_module or Path(command.name).exists()):
        raise UsageError(f"there is no file {command.name}")
    with tempfile.TemporaryDirectory(prefix="kbench-", ignore_cleanup_errors=True) as folder:
        paths = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
        variables = {**fake_gpu.ENVIRONMENT, "TRITON_INTERPRET": "1", "PYTHONPATH": paths, REPORTS_VARIABLE: folder}
        words = ["-m" if command.is_module else "--", command.name, *command.arguments]
        earlier_children = children()
        adopt_orphans()
        try:
            process = subprocess.Popen(
                [sys.executable, "-m", "kbench.worker.sanitize.program", *words],
                env={**os.environ, **variables},
                stdout=sys.__stderr__ if keeps_stdout_clear else None,
            )
            ending = _wait(process, earlier_children)
        finally:
            adopt_orphans(False)
        reports = sorted(Path(folder).glob("*.report"), key=os.path.getmtime)
        found = combine([pickle.loads(each.read_bytes()) for each in reports])
        unchecked = sorted({os.fsdecode(each.read_bytes()) for each in Path(folder).glob("*.skip")})
    return found._replace(refusals=[*found.refusals, *unchecked], failure=found.failure or ending)


def _wait(process: "subprocess.Popen[bytes]", earlier_children: set[int]) -> str:
    """Waits for the program and for any Python that it leaves running. Says how it ended, if that was badly."""
    try:
        status, deadline = process.wait(), time.monotonic() + _BACKGROUND_S
        while not status and any(map(_runs_python, children() - earlier_children)):
            if time.monotonic() > deadline:
                kill_children(but=earlier_children)
                return f"a Python that it started was still running {_BACKGROUND_S} s after it had ended"
            time.sleep(0.05)
    except KeyboardInterrupt:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_REPORT_S)
        kill_children(but=earlier_children)
        return "it was interrupted"
    return f"it was killed by {signal_name(status)}" if status < 0 else f"it exited with status {status}" * bool(status)


def _runs_python(pid: int) -> bool:
    """Whether a process or one of its descendants is a Python. Daemons of other kinds are not waited for."""
    with suppress(psutil.Error):
        family = [top := psutil.Process(pid), *top.children(recursive=True)]
        return any(each.status() != psutil.STATUS_ZOMBIE and "python" in Path(each.exe()).name for each in family)
    return False
