"""A user's code that hangs as it loads, starts processes or threads, or has no home to write in."""

import os
import shutil
import time
from pathlib import Path

import psutil
import pytest

import kbench
from kbench.model.environment import cache_dir
from tests.support.commands import start_apart, wait_for

pytestmark = pytest.mark.slow

ONE_CASE = {"k": "contiguous/16/fp32", "device": "cpu"}
SUBTRACTS = "\ndef f(a, b): return a - b\n"
AWAITS_LOCK = "from torch.utils.file_baton import FileBaton\nwait = FileBaton('lock').wait\n"
DAEMONS = """
import os, pathlib, subprocess, time
def f(a, b):
    pids = [subprocess.Popen(["sleep", "60"], start_new_session=apart).pid for apart in (False, True)]
    pids += subprocess.check_output("setsid sleep 60 >/dev/null & echo $!", shell=True, text=True).split()
    pathlib.Path("pids").write_text(" ".join(map(str, pids)) + "\\n")
    {}
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("kbench.runs.executors.process._MIN_IMPORT_TIMEOUT_S", 0)


def run(kernel, **options):
    Path("my.py").write_text(kernel)
    return kbench.run("sub", impl="my.py:f", **ONE_CASE, **{"no_time": True, **options}).iloc[0]


def test_a_hang_on_import_ends_at_the_timeout_with_its_line():
    Path("helper.py").write_text("import time\ntime.sleep(600)")
    with pytest.raises(kbench.UsageError, match=r"timed out after 0.5 s while loading my.py \(helper.py, line 2: time"):
        run("import helper" + SUBTRACTS, timeout=0.5)


def test_a_table_that_hangs_on_its_cases_ends_too():
    Path("t.py").write_text(
        "from kbench.spec import *\nOP = Op(abs, impls={'a': abs}, sweeps=[sweep('a', call=lambda: any(iter(int, 1)))])"
    )
    with pytest.raises(kbench.UsageError, match=r"timed out after 0.5 s while loading the cases of t"):
        kbench.run(cases="t.py", timeout=0.5)


def test_the_stale_lock_of_a_build_is_named():
    Path("lock").touch()
    with pytest.raises(kbench.UsageError, match="waits for lock, the lock of a build that was killed; delete"):
        run(AWAITS_LOCK + "wait()" + SUBTRACTS, timeout=0.5)
    row = run(AWAITS_LOCK + "def f(a, b): wait()", timeout=0.5)
    assert (row.cause, "the lock of a build that was killed" in row.detail) == ("timeout", True)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_a_build_that_is_under_way_is_no_hang():
    Path("Makefile").write_text("built:\n\tsleep 2 && touch built")
    assert run("import os\nos.system('make')" + SUBTRACTS, timeout=1).status == "pass"
    with psutil.Popen(["sh", "-c", "exec 3>lock; sleep 2; rm lock"]):
        wait_for(Path("lock").exists)
        assert run(AWAITS_LOCK + "wait()" + SUBTRACTS, timeout=0.5).status == "pass"


def still_running():
    return [pid for pid in map(int, Path("pids").read_text().split()) if psutil.pid_exists(pid)]


def test_what_a_kernel_started_ends_with_its_worker():
    assert run(DAEMONS.format("os.abort()")).cause == "crashed"
    assert still_running() == []


def test_what_a_kernel_started_ends_with_a_killed_run(tmp_path):
    Path("my.py").write_text(DAEMONS.format("time.sleep(60)"))
    with start_apart("run", "sub", "--impl", "my.py:f", "--device", "cpu", cwd=tmp_path) as process:
        wait_for(lambda: Path("pids").exists() and Path("pids").read_text(), process)
        assert len(still_running()) == 3
        process.kill()
    deadline = time.monotonic() + 10
    while still_running():
        assert time.monotonic() < deadline


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_users_threads_may_use_every_core_and_torchs_helpers_keep_their_own():
    kernel = """
import os, concurrent.futures, torch
def cores():
    torch.ones(2**20)
    return len(os.sched_getaffinity(0))
def f(a, b):
    fewest = min(len(os.sched_getaffinity(int(each))) for each in os.listdir("/proc/self/task"))
    own = concurrent.futures.ThreadPoolExecutor().submit(cores).result()
    raise NotImplementedError(f"{own} {fewest} {torch.get_num_threads()}")
"""
    own, fewest, threads = map(int, run(kernel, no_time=False).detail.split()[-3:])
    assert own == len(os.sched_getaffinity(0))
    assert fewest < own or threads == 1


def test_a_function_that_is_compiled_at_its_first_call_never_goes_back_to_eager():
    kernel = """
import torch
def f(a, b):
    compiled = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager", dynamic=False)
    raise NotImplementedError(sum(int(compiled(torch.zeros(n))[0]) for n in range(1, 13)))
"""
    assert run(kernel).detail.split()[-1] == "12"


def test_without_a_home_the_caches_go_to_a_private_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/dev/null/nobody")
    for name in ("XDG_CACHE_HOME", "KBENCH_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    kernel = "from kbench.kernels._shared.build_cache import cache_dir\n"
    kernel += "def f(a, b): raise NotImplementedError(cache_dir())"
    assert run(kernel).detail.endswith(str(cache_dir()))
    assert cache_dir().parent.stat().st_mode & 0o777 == 0o700


def test_the_time_that_kbench_takes_to_compare_is_no_hang():
    Path("t.py").write_text(
        "import time\nfrom kbench.spec import Op, sweep\n"
        "def slow_in_float64(x):\n    time.sleep(0.4 * (x.itemsize == 8))\n    return x.exp()\n"
        "OP = Op(slow_in_float64, impls={'f': lambda x: (x / 2).exp() ** 2}, sweeps=[sweep('a', shape=[99])])"
    )
    assert list(kbench.run(cases="t.py", device="cpu", timeout=1, no_guards=True, no_time=True).status) == ["pass"]
