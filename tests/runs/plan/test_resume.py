import csv
import random
import resource
import shutil
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from kbench.model.errors import UsageError
from kbench.results.reader import load_results
from kbench.results.writer import HEADER, ResultWriter
from tests.support import commands, runs
from tests.support.project import RUN, verdicts

RESUME = (*RUN, "--out", "out.csv", "--resume")


def cut(source, project, rows, torn=0):
    lines = source.read_bytes().splitlines(keepends=True)
    (project / "out.csv").write_bytes(b"".join(lines[: 1 + rows]) + lines[1 + rows][:torn])
    return project / "out.csv"


def processes_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


def lines_in(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


@pytest.mark.slow
def test_killed_at_random_ten_times_it_ends_with_the_same_rows(project, undisturbed):
    """Half of the kills fall anywhere in the start, and half soon after a row."""
    chance, out, sizes = random.Random(0), project / "out.csv", []
    for attempt in range(10):
        before = max(lines_in(out), 1)
        process = commands.start_apart(*RESUME, cwd=project, SWEEP_NAP_S="0.003")
        moment = time.monotonic() + (600 if attempt % 2 else chance.uniform(0, 3))
        while time.monotonic() < moment and lines_in(out) <= before and process.poll() is None:
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.08))
        process.kill()
        process.communicate()
        deadline = time.monotonic() + 60  # a fork server notices only once it has imported torch
        while processes_in(project):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        sizes.append(lines_in(out))
    assert sizes == sorted(sizes)
    assert len(set(sizes)) > 3

    run = commands.run_here(*RESUME, cwd=project)
    assert run.returncode == 1, run.stderr
    assert verdicts(out) == verdicts(undisturbed)
    assert len({row.started for row in load_results(out).rows}) == 1
    assert not list(project.glob("*.bak"))


def test_half_a_row_is_done_again_and_no_other(project, undisturbed):
    out = cut(undisturbed, project, 50, torn=40)
    kept = out.read_bytes()[:-40]
    run = commands.run_here(*RESUME, cwd=project, SWEEP_LOG="log")
    assert run.returncode == 1  # the failures are among the earlier rows
    assert "Resumed after 50 rows" in run.stdout
    assert out.read_bytes().startswith(kept)
    assert verdicts(out) == verdicts(undisturbed)
    assert {int(line.split()[0]) for line in (project / "log").read_text().splitlines()} == set(range(50, 60))


def test_a_worker_that_was_killed_along_with_the_run_is_no_verdict(project, undisturbed, kbench):
    rows = load_results(undisturbed).rows
    killed = runs.changed(rows[56:58], status="error", cause="killed")
    killed[1] = replace(killed[1], cause="crashed", error="SIGTERM")
    runs.save(project / "out.csv", [*rows[:56], *killed])
    assert "Resumed after 56 rows" in kbench(*RESUME)[1]
    assert verdicts(project / "out.csv") == verdicts(undisturbed)


def test_a_file_that_a_spreadsheet_saved_is_resumed(project, undisturbed, kbench):
    out = cut(undisturbed, project, 58)
    table = list(csv.reader(out.read_text().splitlines()))
    with out.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(row[::-1] for row in table)
    saved = out.read_bytes()
    assert kbench(*RESUME)[0] == 1
    assert verdicts(out) == verdicts(undisturbed)
    assert Path("out.csv.bak").read_bytes() == saved


def test_without_out_it_finds_the_run_of_that_selection(project, undisturbed, kbench):
    assert "finds no run of this selection" in kbench(*RUN, "--resume")[2]
    Path("results/runs").mkdir(parents=True)
    file = cut(undisturbed, project, 58).rename("results/runs/20260101-000000-mixed.csv")
    runs.save(Path("results/runs/20260102-000000-mixed.csv"), runs.run(0, cases=1))
    assert kbench(*RUN, "--resume")[0] == 1
    assert verdicts(file) == verdicts(undisturbed)


def edit_rows(**columns):
    def edit(project):
        rows = load_results(project / "out.csv").rows
        runs.save(project / "out.csv", [replace(row, **columns) for row in rows])

    return edit


def edit_code(project):
    with (project / "lib/stepping.py").open("a") as file:
        file.write("EDITED = True\n")


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (edit_code, [], "the code has changed"),
        (None, ["--seed", "1"], "--seed differs (0 there, 1 here)"),
        (None, ["--no-guards"], "--no-guards differs"),
        (None, ["--shard", "1/2"], "--shard differs (none there, 1/2 here)"),
        (edit_rows(hardware="Another CPU"), [], "other hardware (Another CPU"),
        (edit_rows(torch="2.0"), [], "other torch (2.0, and here"),
        (edit_rows(code=""), [], "does not say what code it measured"),
        (lambda project: (project / "out.csv").write_text("my notes"), [], "it is not a result file"),
    ],
)
def test_another_run_is_refused_and_left_as_it_is(project, undisturbed, kbench, edit, arguments, message):
    out = cut(undisturbed, project, 5)
    if edit:
        edit(project)
    before = out.read_bytes()
    status, _, stderr = kbench(*RESUME, *arguments)
    assert status == 2
    assert message in stderr
    assert out.read_bytes() == before


@pytest.mark.parametrize("arguments", [(*RUN, "--out", "out.csv"), RESUME, ("merge", "whole.csv", "--out", "out.csv")])
def test_two_runs_cannot_write_one_file(project, undisturbed, kbench, arguments):
    shutil.copy(undisturbed, project)
    with closing(ResultWriter(project / "out.csv", "")):
        status, _, stderr = kbench(*arguments)
    assert status == 2
    assert "another kbench is writing it" in stderr
    assert (project / "out.csv").read_bytes() == HEADER
    assert not list(project.glob("*.bak"))


def test_a_link_to_the_file_is_no_way_around_its_lock(tmp_path):
    (tmp_path / "link.csv").symlink_to("out.csv")
    with closing(ResultWriter(tmp_path / "out.csv", "")), pytest.raises(UsageError, match="another kbench"):
        ResultWriter(tmp_path / "link.csv", "")


def with_room_for(size, *arguments, cwd):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    command = [sys.executable, "-B", "-m", "kbench", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, preexec_fn=limit)


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_run_can_be_resumed(project, undisturbed, kbench):
    run = with_room_for(undisturbed.stat().st_size * 2 // 3, *RUN, "--out", "out.csv", cwd=project)
    assert run.returncode == 2
    assert "Traceback" not in run.stderr
    kept = len(verdicts(project / "out.csv"))
    assert f"File too large. The {kept} rows so far are safe in out.csv; --resume" in run.stderr
    assert kbench(*RESUME)[0] == 1
    assert verdicts(project / "out.csv") == verdicts(undisturbed)


def test_a_file_that_cannot_be_replaced_stays(project, undisturbed):
    before = Path(shutil.copy(undisturbed, project / "out.csv")).read_bytes()
    assert with_room_for(1000, "merge", "out.csv", "--out", "out.csv", cwd=project).returncode == 2
    assert (project / "out.csv").read_bytes() == before


def test_a_disk_that_fills_under_a_compiler_is_not_the_kernels_error(project, kbench):
    Path("full.py").write_text("def sub(a, b):\n    open('/dev/full', 'wb', 0).write(b'x')\n")
    status, _, stderr = kbench("run", "sub", "-k", "contiguous/16/fp32", "--impl", "full.py:sub", "--out", "out.csv")
    assert status == 2
    assert "a disk is full" in stderr
    assert Path("out.csv").read_bytes() == HEADER
