import os
import subprocess
import sys
from pathlib import Path

import pytest

OPERATORS = [
    *("sub", "sub_large", "sub_properties", "sub_tile", "searchsorted", "is_all_true", "add_constant"),
    *("every_kernel", "shortcuts"),
]


@pytest.mark.parametrize("file", [f"test_{name}.py" for name in OPERATORS])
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
