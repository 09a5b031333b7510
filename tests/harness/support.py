import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]

# The real command line, with the misbehaving tables of tests/harness/tables beside the built-in ones.
_LAUNCHER = f"""
import sys
sys.path[0] = {str(ROOT)!r}
import kbench.cases, kbench.cli
kbench.cases.__path__.append({str(Path(__file__).with_name("tables"))!r})
kbench.cli.main()
"""


def start_kbench(*arguments, cwd, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", _LAUNCHER, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "COLUMNS": "80", "GITHUB_STEP_SUMMARY": "", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def kbench(*arguments, cwd, **environment):
    process = start_kbench(*arguments, cwd=cwd, **environment)
    stdout, stderr = process.communicate(timeout=600)
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)
