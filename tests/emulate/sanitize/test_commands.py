import json
import shutil
from pathlib import Path

import pytest

import kbench as api
from tests.support.commands import run_apart, run_here

pytest.importorskip("triton")
pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    shutil.copy(Path(__file__).with_name("programs.py"), tmp_path)
    return tmp_path


def test_a_right_program_runs_unchanged(folder):
    run = run_apart("sanitize", "programs.py", "everything_that_a_right_program_does", "--format", "-m", cwd=folder)
    assert run.returncode == 0, run.stdout + run.stderr
    assert run.stdout.startswith("it ran to its end with ['--format', '-m']\nNo findings in 9 launches checked")


def test_each_finding_is_given_once_and_outranks_the_programs_failure(folder):
    run = run_apart("sanitize", "--format", "json", "programs.py", "faults", cwd=folder)
    report = json.loads(run.stdout)
    assert (run.returncode, report["passed"], report["error"]) == (1, False, "it exited with status 3")
    stray, tuning = report["findings"]
    assert {name: stray[name] for name in ("cause", "kernel", "file", "line", "argument", "program", "offset")} == {
        **{"cause": "out-of-bounds-read", "kernel": "double", "file": "programs.py", "line": 15},
        **{"argument": "x", "program": [0, 0, 0], "offset": 100},
    }
    assert (tuning["cause"], tuning["kernel"]) == ("corrupted-by-tuning", "double")


def test_under_pytest_a_fault_of_another_configuration_is_found(folder):
    test = "def test_it():\n    tuned(masked=False)(torch.ones(100).cuda(), torch.ones(100).cuda())\n"
    (folder / "test_mine.py").write_text(f"import torch\nfrom programs import tuned\n{test}")
    run = run_apart("sanitize", "-m", "pytest", "-q", "test_mine.py", cwd=folder, COLUMNS="200")
    assert run.returncode == 1 and "1 passed" in run.stdout
    assert "FAIL double: reads out of bounds" in run.stdout and "BLOCK=64, MASKED=False" in run.stdout


ELSEWHERE = """\
import multiprocessing, os, shlex, subprocess, sys, threading, time
from concurrent.futures import ThreadPoolExecutor

import torch, triton, triton.language as tl

@triton.jit
def copy(x, out, n):
    at = tl.arange(0, 128)
    tl.store(out + at, tl.load(x + at, at < n), at < 100)

def launch(stray=False):
    x = torch.randn(100, device="cuda")
    copy[(1,)](x, out := torch.empty_like(x), 100 + stray)
    assert x.is_cuda and torch.equal(x, out)

def start(kind, *args, **options):
    kind(*args, **options).start()

CHILD = ["-c", "import elsewhere; elsewhere.launch(True)"]
if __name__ == "__main__":
    launch()
    exec(sys.argv[1])
"""


@pytest.mark.parametrize(
    ("statement", "status", "said"),
    [
        ("start(threading.Timer, 0.5, launch, [True])", 1, "1 finding in 2 launches"),
        ("list(ThreadPoolExecutor(4).map(launch, [False] * 40))", 0, "No findings in 41 launches"),
        ("start(threading.Thread, target=lambda: 1 / 0)", 2, "in a thread, ZeroDivisionError"),
        (
            "start(multiprocessing.get_context('fork').Process, target=launch, args=[True])",
            1,
            "1 finding in 2 launches",
        ),
        ("start(multiprocessing.get_context('fork').Process, target=lambda: 1 / 0)", 2, "in a child process, Zero"),
        ("start(multiprocessing.get_context('spawn').Process, target=launch, args=[True])", 1, "in 2 launches"),
        ("subprocess.Popen([sys.executable, *CHILD], env={})", 1, "1 finding in 2 launches"),
        ("os.system(f'PYTHONPATH= {shlex.join([sys.executable, *CHILD])}')", 2, "loaded Triton without the sanitizer"),
        ("start(multiprocessing.Process, target=os.abort)", 2, "a child process was killed by SIGABRT"),
        ("subprocess.run([sys.executable, '-W', 'ignore', '-I', '-c', 'pass'])", 0, "No findings in 1 launch"),
    ],
)
def test_launches_in_other_threads_and_processes_count(tmp_path, statement, status, said):
    (tmp_path / "elsewhere.py").write_text(ELSEWHERE)
    run = run_apart("sanitize", "elsewhere.py", statement, cwd=tmp_path, COLUMNS="400")
    assert (run.returncode, said in run.stdout) == (status, True), run.stdout + run.stderr


def test_launches_in_the_workers_of_pytest_xdist_count(tmp_path):
    pytest.importorskip("xdist")
    (tmp_path / "test_mine.py").write_text(f"{ELSEWHERE}\ndef test_it():\n    launch(True)\n")
    run = run_apart("sanitize", "-m", "pytest", "-q", "-n", "1", "test_mine.py", cwd=tmp_path)
    assert (run.returncode, "1 finding in 1 launch" in run.stdout) == (1, True), run.stdout + run.stderr


@pytest.mark.parametrize(
    ("program", "said"),
    [
        ("raises", "The program failed: AssertionError"),
        ("dies", "it was killed by SIGABRT\nNo findings in 1 launch"),
        ("captures", "SKIP it needs a GPU"),
        ("tuned", "It launched no Triton kernel."),
    ],
)
def test_no_verdict_is_status_2(folder, program, said):
    run = run_apart("sanitize", "programs.py", program, cwd=folder)
    assert run.returncode == 2 and said in run.stdout
    assert "kbench/worker" not in run.stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [([], "name a program"), (["absent.py"], "no file absent.py"), (["--format", "junit", "a.py"], "format")],
)
def test_bad_usage(kbench, words, said):
    status, _, error = kbench("sanitize", *words)
    assert status == 2 and said in error


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_a_case_that_fits_nowhere_has_its_addresses_checked(folder, device):
    rows = api.run(cases=str(folder / "programs.py"), backend=["right", "narrow"], device=device, no_time=True)
    small, right, narrow = (rows[rows["shape"] == "100"], *rows[rows["shape"] != "100"].itertuples())
    assert list(small.status) == ["pass", "pass"]
    assert right.status == "skip" and "no stray access or int32 overflow" in right.detail
    assert narrow.cause == "int32-overflow" and narrow.location.endswith("programs.py:15")


def test_a_findings_script_shows_it_again(folder):
    words = ["--cases", "programs.py", "--backend", "unmasked", "-k", "a/100/", "--device", "cpu", "--out", "a.csv"]
    run = run_here("run", *words, cwd=folder)
    (command,) = (line.split()[1:] for line in run.stdout.splitlines() if line.startswith("  kbench sanitize"))
    again = run_apart(*command, cwd=folder)
    assert again.returncode == 1 and "programs.py:15" in again.stdout
