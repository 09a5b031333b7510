"""Runs a user's program under the sanitizer, in a process of its own."""

import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from ..model.detail import signal_name
from ..model.errors import UsageError
from ..model.sanitized import Command, Sanitized
from ..worker import fake_gpu

_REPORT_S = 5  # for an interrupted program to say what it had found


def sanitize(command: Command, keeps_stdout_clear: bool) -> Sanitized:
    if not importlib.util.find_spec("triton"):
        raise UsageError("sanitize needs Triton, which is not installed")
    if not (command.is_module or Path(command.name).exists()):
        raise UsageError(f"there is no file {command.name}")
    with tempfile.TemporaryDirectory(prefix="kbench-") as folder:
        report = Path(folder, "report")
        words = [str(report), "-m" if command.is_module else "--", command.name, *command.arguments]
        process = subprocess.Popen(
            [sys.executable, "-m", "kbench.worker.sanitize.program", *words],
            env={**os.environ, **fake_gpu.ENVIRONMENT, "TRITON_INTERPRET": "1"},
            stdout=sys.__stderr__ if keeps_stdout_clear else None,
        )
        ending = _wait(process)
        found: Sanitized = pickle.loads(report.read_bytes()) if report.exists() else Sanitized([], [], 0, 0, [], False)
    return found._replace(failure=found.failure or ending)


def _wait(process: "subprocess.Popen[bytes]") -> str:
    """How it ended, if that was badly."""
    try:
        status = process.wait()
    except KeyboardInterrupt:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(_REPORT_S)
        except subprocess.TimeoutExpired:
            process.kill()
        return "it was interrupted"
    return f"it was killed by {signal_name(status)}" if status < 0 else f"it exited with status {status}" * bool(status)
