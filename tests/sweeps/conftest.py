import shutil
from pathlib import Path

import pytest

from kbench.results.reader import load_results
from tests.harness import support
from tests.harness.conftest import kbench, no_step_summary

__all__ = ["kbench", "no_step_summary"]

RUN = ("run", "--cases", "tables/mixed.py", "--device", "cpu", "--no-time", "--shrink", "0")


def copy_project(folder):
    shutil.copytree(Path(__file__).with_name("project"), folder, dirs_exist_ok=True)
    return folder


def verdicts(path):
    """Sorted, with any row that is there twice. The reader would drop an exact copy."""
    results = load_results(path)
    assert not [each for each in results.warnings if "duplicate" in each]
    return sorted((*row.key, row.status, row.detail) for row in results.rows)


@pytest.fixture
def project(tmp_path):
    return copy_project(tmp_path)


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    folder = copy_project(tmp_path_factory.mktemp("undisturbed"))
    run = support.kbench(*RUN, "--out", "whole.csv", cwd=folder)
    assert run.returncode == 1, run.stderr
    assert {each[3] for each in verdicts(folder / "whole.csv")} == {"pass", "fail", "error", "skip"}
    return folder / "whole.csv"
