import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.commands import pass_interpreted

OPERATORS = [
    *("sub_large", "sub", "sub_properties", "sub_complex", "sub_tile", "searchsorted", "is_all_true", "add_constant"),
    *("every_kernel", "fast_path", "searchsorted_indices"),
]


def interpret(files):
    report = pass_interpreted(files, COLUMNS="400", OMP_NUM_THREADS="1")
    assert [file.name for file in files if not re.search(rf"{file.name}::\S+interpret.* PASSED", report)] == []


@pytest.mark.slow
def test_under_the_interpreter():
    pytest.importorskip("triton")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in OPERATORS]
    with ThreadPoolExecutor() as pool:
        list(pool.map(interpret, [files[:1], files[1:]]))  # the first takes as long as the rest


@pytest.mark.slow
def test_under_tritons_own_interpreter():
    """Runs the kernels in the interpreter as a user has it, without the sanitizer's corrections."""
    pytest.importorskip("triton")
    files = [Path(__file__).with_name(f"test_{name}.py") for name in ("every_kernel", "is_all_true", "sub_large")]
    chosen = [*files, "-k", "interpret and (not sub_large or odd_rows)"]
    report = pass_interpreted(chosen, KBENCH_TEST_PLAIN_INTERPRETER="1", KBENCH_TEST_EXAMPLES="40", OMP_NUM_THREADS="1")
    assert "test_odd_rows" in report
