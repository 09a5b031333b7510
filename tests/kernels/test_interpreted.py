import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

OPERATORS = [
    *("sub", "sub_large", "sub_properties", "sub_complex", "sub_tile", "searchsorted", "is_all_true", "add_constant"),
    *("every_kernel", "fast_path", "searchsorted_indices"),
]


@pytest.mark.slow
def test_under_the_interpreter():
    """Triton decides at import whether to interpret, so these run again in a process that does."""
    pytest.importorskip("triton")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in OPERATORS]
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *files],
        env={**os.environ, "TRITON_INTERPRET": "1", "COLUMNS": "400"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:]
    assert [file.name for file in files if not re.search(rf"{file.name}::\S+interpret.* PASSED", run.stdout)] == []
