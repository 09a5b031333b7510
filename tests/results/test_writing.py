import csv
import math
import subprocess
import sys
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from kbench import read_results
from kbench.model.errors import UsageError
from kbench.results.kernels import parse_kernels
from kbench.results.reader import load_results
from kbench.results.schema import Row
from kbench.results.writer import ResultWriter, check_destination
from tests.support.commands import ROOT

ROW = Row(
    op="sub", case="a/16/bf16", backend="cpu", dtype="bf16", shape="16", layout="contiguous", status="pass",
    time_us=1.5, rounds_us=(1.25, 1.5, 2.0), torch="2.10", commit="1e5", detail="NA",
    cause="wrong-values", margin=math.inf, wrong_elements=3, first_index=(31, 33), location="my.py:7",
)  # fmt: skip


def write(path, *rows):
    with closing(ResultWriter(path, "sub")) as writer:
        for row in rows:
            writer.write(row)
    return writer


def test_a_row_comes_back_as_it_went(tmp_path):
    (back,) = read_results(write(tmp_path / "a.csv", ROW).path).to_dict("records")
    assert {name: None if value != value else value for name, value in back.items()} == asdict(ROW)


@pytest.mark.parametrize("text", ["=SUM(A1)", "+1", "-2+3", "@x", "'quoted", 'a,"b"', "\t=1", "µs"])
def test_text_is_no_formula_and_survives(tmp_path, text):
    path = write(tmp_path / "a.csv", replace(ROW, detail=text)).path
    (cells,) = csv.DictReader(path.read_text("utf-8").splitlines())
    assert cells["detail"][0] not in "=+-@\t"
    assert read_results(path).detail[0] == text.strip()


def test_an_earlier_result_is_kept_as_a_backup(tmp_path):
    before = write(tmp_path / "a.csv", ROW).path.read_bytes()
    assert write(check_destination(str(tmp_path / "a.csv"))).backup.read_bytes() == before


def test_a_file_that_is_no_result_is_never_replaced(tmp_path):
    (notes := tmp_path / "notes.csv").write_text("mine")
    with pytest.raises(UsageError, match="not a kbench result file"):
        check_destination(str(notes))
    assert notes.read_text() == "mine"


def test_runs_in_the_same_second_get_files_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len({write(None, ROW).path for _ in range(3)}) == 3


def test_a_directory_that_cannot_hold_the_results_does_not_stop_a_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("results").write_text("a file, not a folder")
    assert len(read_results(write(None, ROW).path)) == 1


def test_a_full_disk_is_named_and_leaves_whole_rows(tmp_path):
    script = (
        "import pathlib, resource, sys; from tests.results.test_writing import ROW, write; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500)); write(pathlib.Path(sys.argv[1]), *[ROW] * 99)"
    )
    run = subprocess.run([sys.executable, "-c", script, tmp_path / "a.csv"], capture_output=True, text=True, cwd=ROOT)
    assert "RunAborted: cannot write" in run.stderr
    assert set(read_results(tmp_path / "a.csv").commit) == {ROW.commit}


def test_a_file_of_format_1_opens_whole():
    """released/ holds rows that a release wrote. Never edit them."""
    rows = read_results(Path(__file__).with_name("released") / "format-1.csv")
    assert list(rows.backend) == ["triton", "triton", "interpret", "cpu"]
    timed = rows.iloc[1]
    assert (timed.case, timed.time_us, timed.hardware) == ("transposed/8192x8192/bf16", 102.496, "NVIDIA H200")
    assert sorted(timed.rounds_us)[3] == timed.time_us


def test_the_later_columns_of_format_1_open_whole():
    released = Path(__file__).with_name("released")
    timed = read_results(released / "format-1-sweep.csv").iloc[0]
    assert (timed.sm_mhz, timed.settings) == (1980, '{"timed":true,"guards":true,"timeout":120.0}')
    inspected = read_results(released / "format-1-inspection.csv").iloc[2]
    (kernel,) = parse_kernels(inspected.kernels)
    assert (inspected.target, kernel.name, kernel.loads) == ("sm_90", "flat", {"a": 16, "b": 16})


@pytest.mark.parametrize("file", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda file: file.name)
def test_a_released_file_is_written_again_with_the_same_cells_in_the_same_order(tmp_path, file):
    again = write(tmp_path / "a.csv", *load_results(file).rows).path
    old, new = (list(csv.reader(each.read_text("utf-8").splitlines())) for each in (file, again))
    assert [cells[: len(old[0])] for cells in new] == old


def test_a_released_file_gets_todays_columns_empty():
    rows = read_results(Path(__file__).with_name("released") / "format-1.csv")
    assert list(rows) == list(asdict(ROW))
    assert (set(rows.cause), rows.margin.isna().all(), rows.margin.dtype) == ({""}, True, float)


def test_the_index_of_a_tensor_with_no_dimensions_is_not_a_missing_one(tmp_path):
    rows = replace(ROW, first_index=()), replace(ROW, case="b", first_index=None)
    assert list(read_results(write(tmp_path / "a.csv", *rows).path).first_index) == [(), None]


def test_a_newer_format_is_named(tmp_path):
    with pytest.raises(UsageError, match="has format 99"):
        read_results(write(tmp_path / "a.csv", replace(ROW, format=99)).path)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("my notes"),
        lambda path: path.write_text(path.with_suffix("").read_text().replace("\n", ",my column\n", 1)),
        lambda path: path.symlink_to("nowhere"),
        Path.mkdir,
    ],
)
def test_a_backup_replaces_only_an_earlier_backup(tmp_path, make):
    path, taken = write(tmp_path / "a.csv", ROW).path, tmp_path / "a.csv.bak"
    make(taken)
    before = taken.lstat().st_ino
    assert [write(path, ROW).backup.name for _ in range(2)] == ["a.csv.2.bak"] * 2
    assert taken.lstat().st_ino == before


def test_revising_rows_touches_no_other_file(tmp_path):
    (mine := tmp_path / ".a.csv.new").write_text("mine")
    with closing(ResultWriter(tmp_path / "a.csv", "sub")) as writer:
        writer.write(ROW)
        assert writer.revise([replace(ROW, time_us=2.0)])
    assert (mine.read_text(), len(list(tmp_path.iterdir()))) == ("mine", 2)
