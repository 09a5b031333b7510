"""Usage errors and listings, in this process."""

import subprocess
import sys

import pytest
import torch

from kbench import __version__
from tests.support.commands import ROOT


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sbu"], "unknown operator 'sbu'; did you mean sub?"),
        (["[red]\x1b"], r"unknown operator '[red]\x1b'; choose from"),
        (["--dtype", "bf61"], "did you mean bf16?"),
        (["--dtype", "fp32,bfloat"], "unknown dtype 'bfloat'; did you mean bf16?"),
        (["--dtype", ""], "--dtype is empty"),
        (["--shape", "4096xx4096"], "bad shape '4096xx4096'"),
        (["--shape", "-4"], "bad shape"),
        (["--shape", "1.5x2"], "bad shape"),
        (["--shape", "9" * 5000], "past the limit"),
        (["--shape", "x".join("1" * 26)], "at most 25 dimensions"),
        (["--layout", "transpose"], "did you mean transposed?"),
        (["--backend", "trition"], "did you mean triton?"),
        (["--suite", "ful"], "did you mean full?"),
        (["--device", "gpu"], "use cpu, cuda or cuda:N"),
        (["--device", "cuda:99"], "there is no device cuda:99"),
        (["--device", "cpu", "--backend", "triton"], "does not run on --device cpu"),
        (["--timeout", "0"], "positive"),
        (["--timeout", "nan"], "positive"),
        (["--seed", "-1"], "--seed takes"),
        (["--seed", "x"], "--seed"),
        (["--format", "xml"], "did you mean junit?"),
        (["--dtpye", "bf16"], "--dtype"),
        (["--out", "missing/new.csv"], "there is no directory missing"),
        (["--out", "."], "it is a directory"),
        (["--out", ""], "takes a file name"),
        (["--out", "n" * 300], "cannot write"),
        (["--out", "/proc/new.csv"], "cannot write /proc/new.csv"),
        (["-k", "no such case"], "no case matches"),
        (["sub", "-k", "2147483656", "--backend", "torch"], "--suite full has 1 such case"),
        (["--backend", "interpret", "--shape", "4096x4096"], "only cases of up to 65,536 elements"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2_and_writes_nothing(kbench, tmp_path, arguments, message):
    status, stdout, stderr = kbench("run", *arguments)
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert message in stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_asking_only_for_a_backend_that_cannot_run_names_the_reason(kbench):
    status, _, stderr = kbench("run", "--backend", "triton")
    assert status == 2
    assert "no GPU" in stderr


@pytest.mark.parametrize(
    "arguments",
    [["--help"], ["run", "--help"], ["gate", "--help"], ["run", "sbu"], ["run", "sub", "--out", "no/such/file.csv"]],
)
def test_help_and_bad_arguments_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "kbench", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stderr
    imported = {line.rpartition("|")[2].strip() for line in report.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "triton", "pandas", "numpy"}


@pytest.mark.slow
def test_only_workers_import_torch():
    modules = ", ".join(
        ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for package in ("model", "results", "compare", "render", "runs/plan", "runs/executors", "gate")
        for path in (ROOT / "kbench" / package).rglob("[!_]*.py")
        if "ray" not in path.parts
    )
    script = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT) == "False\n"


def test_version(kbench):
    assert kbench("--version") == (0, f"kbench {__version__}\n", "")


def test_no_command_shows_the_help(kbench):
    assert "kbench run sub --dtype bf16" in kbench()[1]


def test_list_names_operators_and_backends(kbench):
    status, stdout, _ = kbench("list")
    assert status == 0
    assert {"sub", "sub_", "triton", "cpu", "interpret"} <= {line.split()[0] for line in stdout.splitlines() if line}


def test_list_filters_cases_like_run(kbench):
    _, stdout, _ = kbench("list", "sub", "--dtype", "torch.bfloat16", "--layout", "transposed", "--suite", "smoke")
    assert [line.split()[-1] for line in stdout.splitlines()[1:-2]] == ["transposed/33x65/bf16"]


def test_env_gives_versions_and_why_a_backend_cannot_run(kbench, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    status, stdout, _ = kbench("env")
    assert status == 0
    assert torch.__version__ in stdout
    assert "no C++ compiler" in stdout
