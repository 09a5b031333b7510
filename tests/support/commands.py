"""The command line: in this process, which is quick, or in one of its own, which can be signalled."""

import io
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from kbench.cli import main

ROOT = Path(__file__).parents[2]
TABLES = Path(__file__).with_name("tables")

_LAUNCHER = f"import sys; sys.path[0] = {str(ROOT)!r}; import kbench.cli; kbench.cli.main()"


def run_here(*arguments, cwd, **environment):
    """Runs a kbench command in this process, and returns a CompletedProcess."""
    with (
        pytest.MonkeyPatch.context() as patch,
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
    ):
        patch.chdir(cwd)
        patch.setattr(sys, "argv", ["kbench", *map(str, arguments)])
        for name, value in environment.items():
            patch.setenv(name, value)
        with pytest.raises(SystemExit) as stop:
            main()
    return subprocess.CompletedProcess(arguments, stop.value.code or 0, stdout.getvalue(), stderr.getvalue())


def start_apart(*arguments, cwd, **environment):
    """Starts a kbench command in a new process, and returns its Popen."""
    return subprocess.Popen(
        [sys.executable, "-c", _LAUNCHER, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def run_apart(*arguments, cwd, **environment):
    process = start_apart(*arguments, cwd=cwd, **environment)
    stdout, stderr = process.communicate(timeout=600)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def pass_interpreted(files, **environment):
    """Asserts that test files pass under TRITON_INTERPRET=1. Triton reads that at import, so it takes a new process."""
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *files],
        cwd=ROOT,
        env={**os.environ, "TRITON_INTERPRET": "1", **environment},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr[-2000:]
    return run.stdout


def wait_for(condition, process=None):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None, process.communicate()
        time.sleep(0.02)


def git(folder, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}
