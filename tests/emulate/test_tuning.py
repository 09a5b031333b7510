import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.commands import ROOT


@pytest.mark.slow
def test_the_checks_of_parallel_compilation():
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).with_name("tuning_checks.py"))]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
