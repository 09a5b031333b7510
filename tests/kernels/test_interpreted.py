import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("file", ["test_sub.py", "test_sub_properties.py"])
def test_under_the_interpreter(file):
    pytest.importorskip("triton")
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", Path(__file__).with_name(file)],
        env={**os.environ, "TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:]
    assert " passed" in run.stdout
