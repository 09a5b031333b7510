"""`kbench run` from the outside: real processes, real crashes."""

import re
import shlex
import signal
from statistics import geometric_mean, median

import psutil
import pytest

from kbench import read_results
from kbench.kernels._shared import toolchain
from tests.support.commands import TABLES, run_apart, run_here, start_apart, wait_for

FAULTY = ("--cases", TABLES / "faulty.py")

pytestmark = pytest.mark.skipif(toolchain.problem() is not None, reason=str(toolchain.problem()))


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def faulty(request, tmp_path_factory):
    """One run through every fault: the process, its rows by fault, and its directory."""
    folder = tmp_path_factory.mktemp("faulty")
    timeout = 3 if request.param == "cpu" else 15
    run = run_here(
        "run", *FAULTY, "--device", request.param, "--timeout", timeout, "--shrink", 0, "--out", "out.csv", cwd=folder
    )
    rows = read_results(folder / "out.csv")
    return run, {re.sub(r"^(any|gpu).*=|/.*", "", row.case): row for row in rows.itertuples()}, folder


@pytest.mark.parametrize(
    ("fault", "cause", "error", "detail"),
    [
        ("segfault", "crashed", "SIGSEGV", "crashed (SIGSEGV, Segmentation fault) while running the kernel"),
        ("killed", "killed", "SIGKILL", "was killed (SIGKILL"),
        ("exit", "crashed", "", "exited with status 0 while running the kernel: last words"),
        ("hang", "timeout", "", "s while running the kernel"),
        ("memory", "out-of-memory", None, "out of memory while running the kernel"),
        ("raise", "exception", "ValueError", "ValueError while running the kernel"),
    ],
)
def test_a_fault_is_one_error_row(faulty, fault, cause, error, detail):
    row = faulty[1][fault]
    assert (row.status, row.cause, row.stage) == ("error", cause, "kernel")
    assert error in (None, row.error)
    assert detail in row.detail


def test_the_run_goes_on_to_its_last_case_and_exits_1(faulty):
    run, rows, _ = faulty
    assert run.returncode == 1
    assert "Traceback" not in run.stderr
    assert len(rows) == rows["last"].planned
    assert [rows[name].status for name in ("none", "slow", "last")] == ["pass"] * 3


def test_only_right_kernels_get_a_time(faulty):
    for row in faulty[1].values():
        assert (row.time_us > 0) == bool(row.rounds_us) == (row.status == "pass")


def test_a_case_too_large_is_a_skip_with_the_reason(faulty):
    row = faulty[1]["huge"]
    assert (row.status, row.cause) == ("skip", "too-large")
    assert re.match(r"too large for \S+: needs about [\d,.]+ GB, and [\d,.]+ GB is free", row.detail)


def test_time_spent_on_the_host_is_reported_as_host_cost(faulty):
    assert faulty[1]["slow"].host_us >= 2000


def test_a_failure_says_where_and_its_command_repeats_it(faulty):
    run, rows, folder = faulty
    assert re.fullmatch(
        r"wrong values: 2 of 32 elements differ; first at \[2, 3\]: got 1000.0, expected \S+; max abs error 1e\+03, .*",
        rows["wrong"].detail,
    )
    assert (rows["wrong"].cause, rows["wrong"].wrong_elements, rows["wrong"].first_index) == ("wrong-values", 2, (2, 3))
    assert "2 of 32 elements differ; first at [2, 3]" in run.stdout
    (command,) = re.findall(r"kbench run .*fault=wrong.*", run.stdout)
    assert run_here(*shlex.split(command)[1:], "--shrink", 0, "--out", "again.csv", cwd=folder).returncode == 1
    assert list(read_results(folder / "again.csv").detail) == [rows["wrong"].detail]


def test_a_kernels_text_stays_text(faulty):
    shown = " ".join(faulty[0].stdout.split())
    assert r"[bold red]x[/oops] :smile: \x1b[2J second line" in shown
    assert "\x1b" not in shown


def test_gpu_faults_and_timers(faulty):
    rows = faulty[1]
    if "illegal" not in rows:
        pytest.skip("needs a GPU")
    assert rows["illegal"].status == "error"
    assert "while running the kernel" in rows["illegal"].detail
    assert [rows[name].timer for name in ("sync", "uncapturable", "last")] == ["do_bench", "do_bench", "graph"]


def test_a_build_failure_is_an_error_and_spares_other_operators(tmp_path):
    run = run_here(
        "run", "--cases", TABLES / "unbuildable.py", *FAULTY, "-k", "any/1,any/2,last", "--out", "out.csv", cwd=tmp_path
    )
    assert run.returncode == 1
    assert list(read_results(tmp_path / "out.csv").cause) == ["build-failed", "build-failed", ""]
    assert run.stdout.count("did not build") == 1


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_stopping_a_run_keeps_its_rows_and_leaves_no_worker(tmp_path, how):
    out = tmp_path / "out.csv"
    process = start_apart("run", *FAULTY, "-k", "none,hang", "--device", "cpu", "--out", out, cwd=tmp_path)
    wait_for(lambda: out.exists() and out.read_text().count("\n") == 2, process)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(how)
    stdout, stderr = process.communicate(timeout=60)

    assert list(read_results(out).status) == ["pass"]
    assert "Traceback" not in stderr
    if how != signal.SIGKILL:
        assert process.returncode == 130
        assert "Interrupted after 1 of 4 rows" in stdout
    assert len(workers) >= 2  # the fork server, and the one that hangs
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in psutil.wait_procs(workers, timeout=5)[1])


@pytest.mark.slow
def test_a_shape_in_no_table_is_checked_timed_and_saved(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('a worker imported from the current directory')")
    run = run_apart("run", "sub", "--dtype", "BF16", "--shape", "37x41", "-k", "contiguous,per-row", cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    (path,) = (tmp_path / "results" / "runs").iterdir()
    assert str(path.relative_to(tmp_path)) in run.stdout

    rows = read_results(path)
    assert set(rows.status) == {"pass"}
    assert rows[rows.backend == "interpret"].time_us.isna().all()
    timed = rows[rows.backend != "interpret"]
    assert list(timed.case) == ["contiguous/37x41/bf16", "per-row/37x41/bf16"]
    assert list(timed.bytes) == [3 * 37 * 41 * 2, (2 * 37 * 41 + 37) * 2]
    for row in timed.itertuples():
        assert len(row.rounds_us) == len(row.ref_rounds_us) >= 5 and len(row.host_rounds_us) >= 5
        assert row.time_us == pytest.approx(median(row.rounds_us))
        assert row.speedup == pytest.approx(row.ref_us / row.time_us, rel=1e-4)
        assert row.ceiling_share == pytest.approx(row.bytes / row.time_us / 1e3 / row.ceiling_gbps, rel=1e-4)
        assert row.hardware
    shown = float(re.search(r"geometric-mean speedup: (\S+)x", run.stdout)[1])
    assert shown == pytest.approx(geometric_mean(timed.speedup), abs=0.006)


def test_without_a_compiler_it_says_so_and_still_checks(tmp_path):
    pytest.importorskip("triton")
    arguments = ["run", "sub", "--device", "cpu", "-k", "contiguous/33x65/bf16", "--out", "out.csv"]
    run = run_here(*arguments, cwd=tmp_path, CXX="no-such-compiler")
    assert run.returncode == 0
    assert run.stderr.count("no C++ compiler") == 1
    assert read_results(tmp_path / "out.csv")[["backend", "status"]].values.tolist() == [["interpret", "pass"]]


def test_a_run_in_which_everything_is_skipped_is_an_error(tmp_path):
    run = run_here("run", *FAULTY, "-k", "huge", cwd=tmp_path)
    assert run.returncode == 2
    assert "every case was skipped" in run.stderr
