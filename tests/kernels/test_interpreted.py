import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

OPERATORS = [
    *("sub_large", "sub", "sub_properties", "sub_complex", "sub_tile", "searchsorted", "is_all_true", "add_constant"),
    *("every_kernel", "fast_path", "searchsorted_indices"),
]


def interpret(files):
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider", *files],
        env={**os.environ, "TRITON_INTERPRET": "1", "COLUMNS": "400", "OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:]
    assert [file.name for file in files if not re.search(rf"{file.name}::\S+interpret.* PASSED", run.stdout)] == []


@pytest.mark.slow
def test_under_the_interpreter():
    """Triton decides at import whether to interpret, so these run again in processes that do."""
    pytest.importorskip("triton")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in OPERATORS]
    with ThreadPoolExecutor() as pool:
        list(pool.map(interpret, [files[:1], files[1:]]))  # the first takes as long as the rest
