"""A user's project with sixty small cases, for the tests of long runs."""

import shutil
from pathlib import Path

from kbench.results.reader import load_results

RUN = ("run", "--cases", "tables/mixed.py", "--device", "cpu", "--no-time", "--shrink", "0")


def copy_project(folder):
    shutil.copytree(Path(__file__).with_name("mixed_project"), folder, dirs_exist_ok=True)
    return folder


def verdicts(path):
    """Returns a file's sorted verdicts, and asserts that the reader dropped no duplicate row."""
    results = load_results(path)
    assert not [each for each in results.warnings if "duplicate" in each]
    return sorted((*row.key, row.status, row.cause, row.detail) for row in results.rows)
