"""Runs a user's program under the sanitizer, and gathers the reports of all its processes."""

import importlib.util
import math
import os
import pickle
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from ...model.detail import signal_name
from ...model.errors import UsageError
from ...model.sanitized import REPORTS_VARIABLE, Command, Sanitized, combine
from ...model.text import one_line
from ...system.descendants import adopt_orphans, children, kill_children
from .. import fake_gpu

# Both waits are judgements: a longer one loses fewer findings, and keeps the user waiting on a process that is stuck.
_MAX_INTERRUPT_WAIT_S = 5  # for an interrupted program to save its report
_MAX_BACKGROUND_WAIT_S = 60  # for the processes that a program leaves running
_POLL_INTERVAL_S = 0.1  # a process that imports Triton lives much longer, so none is missed
_STARTUP_FOLDER = Path(__file__).with_name("startup")


def sanitize(command: Command, keeps_stdout_clear: bool) -> Sanitized:
    """Runs a program under the sanitizer in a new process, and returns the combined report of all its processes.

    With `keeps_stdout_clear`, the program's own output goes to stderr.
    """
    if not importlib.util.find_spec("triton"):
        raise UsageError("sanitize needs Triton, which is not installed")
    if not (command.is_module or Path(command.name).exists()):
        raise UsageError(f"there is no file {command.name}")
    with tempfile.TemporaryDirectory(prefix="kbench-", ignore_cleanup_errors=True) as folder:
        paths = os.pathsep.join(filter(None, [str(_STARTUP_FOLDER), os.environ.get("PYTHONPATH")]))
        variables = {**fake_gpu.ENVIRONMENT, "TRITON_INTERPRET": "1", "PYTHONPATH": paths, REPORTS_VARIABLE: folder}
        words = ["-m" if command.is_module else "--", command.name, *command.arguments]
        earlier_children, escaped = children(), set[str]()
        adopt_orphans()
        try:
            process = subprocess.Popen(
                [sys.executable, "-m", "kbench.emulate.sanitize.program", *words],
                env={**os.environ, **variables},
                stdout=sys.__stderr__ if keeps_stdout_clear else None,
            )
            ending = _wait(process, earlier_children, escaped)
        finally:
            adopt_orphans(False)
        reports = sorted(Path(folder).glob("*.report"), key=os.path.getmtime)
        found = combine([pickle.loads(each.read_bytes()) for each in reports])
        unchecked = sorted({os.fsdecode(each.read_bytes()) for each in Path(folder).glob("*.skip")})
    advice = "start it without -I, -E or -S, and add to PYTHONPATH instead of replacing it"
    unchecked += [f"`{each}` loaded Triton without the sanitizer; {advice}" for each in sorted(escaped)]
    return found._replace(refusals=[*found.refusals, *unchecked], failure=found.failure or ending)


def _wait(process: "subprocess.Popen[bytes]", earlier_children: set[int], escaped: set[str]) -> str:
    """Waits for the program and for any Python that it leaves running. Says how it ended, if that was badly.

    Meanwhile, it adds the command of each process that loads Triton without the sanitizer to `escaped`.
    """
    deadline = math.inf
    try:
        while not (status := process.poll()):
            pythons = _pythons(children() - earlier_children)
            escaped.update(filter(None, map(_command_if_escaped, pythons)))
            if status == 0:
                if not pythons:
                    return ""
                deadline = min(deadline, time.monotonic() + _MAX_BACKGROUND_WAIT_S)
                if time.monotonic() > deadline:
                    kill_children(but=earlier_children)
                    return f"a Python that it started was still running {_MAX_BACKGROUND_WAIT_S} s after it had ended"
            time.sleep(_POLL_INTERVAL_S)
    except KeyboardInterrupt:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_MAX_INTERRUPT_WAIT_S)
        kill_children(but=earlier_children)
        return "it was interrupted"
    return f"it was killed by {signal_name(status)}" if status < 0 else f"it exited with status {status}"


def _pythons(pids: set[int]) -> list[psutil.Process]:
    """Returns the Pythons among these processes and their descendants. Daemons of other kinds are not waited for."""
    found = []
    for pid in pids:
        with suppress(psutil.Error):
            for each in [top := psutil.Process(pid), *top.children(recursive=True)]:
                with suppress(psutil.Error):
                    if each.status() != psutil.STATUS_ZOMBIE and "python" in Path(each.exe()).name:
                        found.append(each)
    return found


def _command_if_escaped(python: psutil.Process) -> str:
    """Returns the command line of a Python that has loaded Triton without the sanitizer, or else "".

    A Python misses our `sitecustomize` if it is started with -I, or by a launcher that replaces PYTHONPATH.
    """
    with suppress(OSError, psutil.Error):
        mapped = Path(f"/proc/{python.pid}/maps").read_bytes()
        is_whole = b"[stack]" in mapped  # the list of a process that is ending may be cut short
        if is_whole and b"libtriton" in mapped and b"startup/sitecustomize.py" not in mapped:
            return one_line(shlex.join(python.cmdline()), 120)
    return ""
