"""The manual's links lead somewhere, its examples run, and its tables match the code."""

import csv
import re
import subprocess
import sys

import pytest

from kbench.check.guards import GUARDS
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


def test_the_gradients_page_quotes_the_examples_table():
    assert blocks("docs/gradients.md", "python")[0] in (ROOT / "examples/rms_norm_cases.py").read_text()


def test_the_method_page_lists_every_guard_once():
    table = prose(ROOT / "docs/method.md").split("\n| guard |")[1].split("\n\n")[0]
    first_column = " ".join(re.findall(r"(?m)^\| (.*?) \|", table))
    assert sorted(re.findall(r"`(\w+)`", first_column)) == sorted(guard.__name__ for guard in GUARDS)


def run_first_table(page, folder):
    """Runs the table that a page starts with on the CPU, and returns its rows."""
    (folder / "page_cases.py").write_text(blocks(page, "python")[0])
    options = ["--device", "cpu", "--no-time", "--shrink", "0", "--out", "rows.csv"]
    run_here("run", "--cases", "page_cases.py", *options, cwd=folder)
    return list(csv.DictReader((folder / "rows.csv").read_text().splitlines()))


@pytest.mark.slow
def test_the_tables_page_starts_with_a_table_that_passes(tmp_path):
    assert {row["status"] for row in run_first_table("docs/tables.md", tmp_path)} == {"pass"}


@pytest.mark.slow
def test_the_worked_example_fails_with_the_messages_that_the_method_page_shows(tmp_path):
    rows = run_first_table("docs/method.md", tmp_path)
    page = " ".join((ROOT / "docs/method.md").read_text().split())
    assert [row["cause"] for row in rows] == ["wrong-values", "biased"]
    for row in rows:
        assert row["detail"] in page


@pytest.mark.slow
def test_the_tutorials_kernel_fails_until_it_is_mended(tmp_path):
    pytest.importorskip("triton")
    kernel, table, end_of_script = blocks("docs/tutorial.md", "python")
    (tmp_path / "softmax.py").write_text(kernel)
    (tmp_path / "softmax_cases.py").write_text(table)
    command = ["run", "--cases", "softmax_cases.py", "--backend", "fused", "--no-time", "--out", "first.csv"]
    script = [sys.executable, "first.repro/softmax_fused_wrong_values.py"]

    assert "4 passed, 3 failed" in run_here(*command, "--shrink", "3", cwd=tmp_path).stdout
    assert (tmp_path / script[1]).read_text().splitlines()[-2:] == end_of_script.splitlines()[-2:]
    assert b"AssertionError" in subprocess.run(script, cwd=tmp_path, capture_output=True).stderr

    before, after = (line[1:] for line in blocks("docs/tutorial.md", "diff")[0].splitlines())
    (tmp_path / "softmax.py").write_text(kernel.replace(before, after))
    assert subprocess.run(script, cwd=tmp_path).returncode == 0
    assert "7 passed" in run_here(*command, cwd=tmp_path).stdout
