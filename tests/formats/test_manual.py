"""The examples that docs/problems.md and docs/recording.md start with do what those pages say."""

import re
import shlex
from pathlib import Path

import pytest

from kbench import read_results
from kbench.formats.traces.solutions import NATIVE_LANGUAGES, PYTHON_LANGUAGES
from tests.support.commands import ROOT


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text())


def rows_of_first_command(kbench, page):
    kbench(*shlex.split(blocks(page, "sh")[0])[1:], "--no-time", "--out", "rows.csv")
    return read_results("rows.csv")


@pytest.mark.slow
def test_the_identity_passes_for_relu_only_on_the_problems_own_inputs(kbench):
    for name, source in zip(("relu.py", "attempt.py"), blocks("problems.md", "python"), strict=True):
        Path(name).write_text(source)
    rows = rows_of_first_command(kbench, "problems.md")
    assert dict(zip(rows.case, rows.status, strict=True)) == {"own/fp32": "pass", "signed/fp32": "fail"}


@pytest.mark.slow
def test_torch_passes_the_recorded_table(kbench):
    exec(blocks("recording.md", "python")[0], {})
    assert list(rows_of_first_command(kbench, "recording.md").status) == ["pass"] * 4


def test_every_language_is_listed():
    (row,) = re.findall(r"(?m)^\| Languages \|.*", (ROOT / "docs/problems.md").read_text())
    assert {*PYTHON_LANGUAGES, *NATIVE_LANGUAGES} <= set(re.findall(r"`(.+?)`", row))
