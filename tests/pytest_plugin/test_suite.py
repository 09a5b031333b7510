"""`pytest --kbench` on the suite in library.py, in a process of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kbench import read_results

pytest.importorskip("triton")

pytestmark = pytest.mark.slow


def run_pytest(folder, *arguments):
    environment = {name: each for name, each in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", "-q", "-rA", "--tb=line", *arguments]
    return subprocess.run(command, cwd=folder, env=environment | {"COLUMNS": "300"}, capture_output=True, text=True)


def named(word, output):
    lines = (each.split("::", 1)[1] for each in output.splitlines() if each.startswith(f"{word} test_library.py::"))
    return {each.split(" - ")[0] for each in lines}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    shutil.copy(Path(__file__).with_name("library.py"), (made := tmp_path_factory.mktemp("suite")) / "test_library.py")
    return made


@pytest.fixture(scope="module")
def audit(folder):
    done = run_pytest(folder, "--kbench-out", "rows.csv")
    assert done.returncode == 1, done.stdout + done.stderr
    rows = read_results(folder / "rows.csv")
    return done.stdout, rows.assign(test=rows.case.str.split("/").str[0])


def test_only_wrong_kernels_fail_their_tests(audit):
    failed, passed = named("FAILED", audit[0]), named("PASSED", audit[0])
    assert len(failed) == 17 and all("test_wrong" in each or "test_guarded" in each for each in failed)
    assert len(passed) == 31 and not any("test_wrong" in each or "test_guarded" in each for each in passed)


def test_each_comparison_gets_the_row_that_its_name_says(audit):
    expected = {
        "sound": ("pass", ""),
        "wrong": ("fail", ""),
        "vacuous": ("pass", "vacuous-assertion"),
        "loose": ("pass", "loose-assertion"),
        "flaky": ("pass", "flaky-assertion"),
        "tf32": ("pass", "tf32"),
        "unaudited": ("skip", ""),
        "guarded": ("fail", ""),
    }
    rows = audit[1]
    kinds = rows.test.str.extract("test_([a-z0-9]+)")[0]
    assert list(zip(rows.test, rows.status, rows.remarks, strict=True)) == [
        (test, *expected[kind]) for test, kind in zip(rows.test, kinds, strict=True)
    ]
    assert rows.test.nunique() == 44  # all but the four that should find nothing
    assert set(rows.cause[kinds == "guarded"]) == {"unwritten-output", "out-of-bounds-write"}


def test_the_summary_has_the_worst_first_and_counts_what_was_not_audited(audit):
    lines = audit[0].partition("= kbench =")[2].partition("Results:")[0].splitlines()[1:]
    assert lines[0].startswith("WRONG test_library.py:") and len(lines) <= 22
    assert "41 of 44 comparisons of float tensors audited: 17 wrong, 1 vacuous, 1 tf32, 1 loose, 1 flaky." in lines
    assert "1 not audited: kernels wrote both sides." in lines


def test_kbench_report_shows_the_rows(audit, folder, kbench):
    _, out, err = kbench("report", folder / "rows.csv")
    assert "FAIL test_library.py on kernel: test_guarded_unwritten" in out and not err


def test_strict_also_fails_vacuous_assertions_and_tf32_under_xdist(folder):
    done = run_pytest(folder, "--kbench-strict", "-n", "2", "-k", "vacuous or tf32 or loose or flaky")
    assert named("FAILED", done.stdout) == {"test_vacuous", "test_tf32"}
    assert "4 of 4 comparisons of float tensors audited: 1 vacuous, 1 tf32, 1 loose, 1 flaky." in done.stdout


def test_without_the_flag_it_imports_nothing_heavy(tmp_path):
    source = "import sys, pytest\n@pytest.mark.kbench(skip=True)\ndef test():\n    assert 'torch' not in sys.modules"
    (tmp_path / "test_light.py").write_text(source)
    done = run_pytest(tmp_path, "--strict-markers")
    assert done.returncode == 0 and "= kbench =" not in done.stdout


def test_a_fault_of_the_audit_fails_no_test_and_a_bad_marker_does(tmp_path):
    (tmp_path / "test_library.py").write_text("""
import pytest, torch
import kbench.pytest_plugin.watching as watching

watching.findings_on = lambda *_: 1 / 0

def test_fine():
    assert torch.equal(torch.ones(2), torch.ones(2))

@pytest.mark.kbench(precision="tf23")
def test_marked():
    pass

def test_graph():
    torch.cuda.CUDAGraph()
""")
    out = run_pytest(tmp_path, "--kbench").stdout
    assert (named("PASSED", out), named("FAILED", out)) == ({"test_fine"}, {"test_marked"})
    assert "KBENCH'S FAULT" in out and "ZeroDivisionError" in out and "unknown precision" in out


def test_the_result_file_may_not_replace_another_file(tmp_path):
    (tmp_path / "notes.csv").write_text("mine")
    done = run_pytest(tmp_path, "--kbench-out", "notes.csv")
    assert (done.returncode, (tmp_path / "notes.csv").read_text()) == (4, "mine") and "Traceback" not in done.stderr
