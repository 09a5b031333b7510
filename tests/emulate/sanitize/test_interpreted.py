from pathlib import Path

import pytest

from tests.support.commands import pass_interpreted


@pytest.mark.slow
def test_the_checks_in_this_folder():
    pytest.importorskip("triton")
    files = sorted(Path(__file__).parent.glob("*_checks.py"))
    pass_interpreted(files, CUDA_VISIBLE_DEVICES="")
