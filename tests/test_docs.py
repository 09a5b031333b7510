"""The manual's links lead somewhere, and its tutorial does what it says."""

import re
import subprocess
import sys

import pytest

from tests.support.commands import ROOT, run_here

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    without_code = re.sub(r"`[^`]*`", "", prose(page))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", without_code):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_shows_the_examples_table():
    assert blocks("README.md", "python")[0] == (ROOT / "examples/rms_norm_cases.py").read_text()


@pytest.mark.slow
def test_the_tutorials_kernel_fails_until_it_is_mended(tmp_path):
    pytest.importorskip("triton")
    kernel, table = blocks("docs/tutorial.md", "python")
    (tmp_path / "softmax.py").write_text(kernel)
    (tmp_path / "softmax_cases.py").write_text(table)
    command = ["run", "--cases", "softmax_cases.py", "--backend", "fused", "--no-time", "--out", "first.csv"]
    script = [sys.executable, "first.repro/softmax_fused_wrong_values.py"]

    assert "4 passed, 3 failed" in run_here(*command, "--shrink", "3", cwd=tmp_path).stdout
    assert b"AssertionError" in subprocess.run(script, cwd=tmp_path, capture_output=True).stderr

    before, after = (line[1:] for line in blocks("docs/tutorial.md", "diff")[0].splitlines())
    (tmp_path / "softmax.py").write_text(kernel.replace(before, after))
    assert subprocess.run(script, cwd=tmp_path).returncode == 0
    assert "7 passed" in run_here(*command, cwd=tmp_path).stdout
