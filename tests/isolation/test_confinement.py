"""What a solution can write, and what happens where that cannot be limited."""

import tempfile

import pytest

import kbench
from kbench.isolation.confinement import can_confine
from kbench.runs.executors import local
from tests.support.problems import problem, solution, write

needs_landlock = pytest.mark.skipif(not can_confine(), reason="needs the Landlock of Linux 6.2")


@needs_landlock
def test_it_can_change_nothing_but_its_own_folders(judge, tmp_path):
    results, other_build = write(tmp_path / "results.csv", "rows"), write(tmp_path / "cache/unpacked/a/a.so", "code")
    head = f"""
import signal, subprocess
def is_denied(change):
    try:
        change()
    except (PermissionError, subprocess.CalledProcessError):
        return True
top = pathlib.Path({str(tmp_path)!r})
for file in (top / "problem.py", top / "results.csv", pathlib.Path("results.csv"), top / "cache/unpacked/a/a.so"):
    assert is_denied(lambda: file.write_text("")) and is_denied(lambda: os.truncate(file, 0))
    assert is_denied(file.resolve().unlink) and is_denied(lambda: file.resolve().rename("moved"))
    assert is_denied(lambda: subprocess.run(["cp", "/dev/null", file], check=True))
assert is_denied((top / "torch.py").touch) and is_denied(lambda: open(f"/proc/{{os.getppid()}}/mem", "rb"))
"""
    verdict = judge("return x.relu()", head, no_time=True, k="own")
    assert verdict.correct, verdict.feedback
    assert (results.read_text(), other_build.read_text()) == ("rows", "code")


def test_it_reads_the_current_folder_and_its_own_files_are_deleted(judge, tmp_path, monkeypatch):
    write(tmp_path / "data.txt", "read")
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    head = """
import multiprocessing, tempfile
assert open("data.txt").read() == "read"
for file in ("kernel.cu", tempfile.mktemp(), pathlib.Path.home() / "cache", os.devnull):
    open(file, "w").write("written")
multiprocessing.Lock()
"""
    assert judge("return x.relu()", head, no_time=True, k="own").correct
    assert not (tmp_path / "kernel.cu").exists() and not list(temporary.glob("kbench-solution-*"))


def test_without_landlock_a_changed_problem_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "can_confine", lambda: False)
    stated = problem(tmp_path / "problem.py", "x.is_meta or open(__file__, 'a').write('#')\nreturn x")
    with pytest.raises(kbench.UsageError, match=r"problem\.py has changed during the run"):
        kbench.run(cases=stated, impl=solution(tmp_path / "attempt.py", "return x"), no_time=True, device="cpu")


def test_a_claim_that_the_disk_is_full_ends_no_run(tmp_path):
    stated = problem(tmp_path / "problem.py", "return x")
    attempt = solution(tmp_path / "attempt.py", "raise OSError(28, 'No space left on device')")
    assert list(kbench.run(cases=stated, impl=attempt, no_time=True, device="cpu").cause) == ["exception"] * 2


def test_inductor_starts_no_pool_whose_processes_could_not_use_cuda(judge):
    head = "from torch._inductor import config"
    verdict = judge("return x.relu() * config.compile_threads", head, k="own")
    assert verdict.correct, verdict.feedback
