"""`kbench inspect` from the outside."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import planted
from kbench.model.targets import UNTRACED
from kbench.results.kernels import parse_kernels
from kbench.results.reader import load_results
from tests.support import commands

triton = pytest.importorskip("triton")

pytestmark = pytest.mark.slow

LAUNCHERS = Path(__file__).with_name("launchers.py")


@pytest.fixture(scope="module")
def inspected(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspected")
    run = commands.run_here("inspect", "--cases", LAUNCHERS, "--target", "sm_90", "--out", "out.csv", cwd=folder)
    assert "Traceback" not in run.stderr
    rows = {re.sub(r"/.*way=(\w+).*", r" \1", row.case): row for row in load_results(folder / "out.csv").rows}
    return run, rows, folder


def widths(row):
    return [(each.loads, each.stores) for each in parse_kernels(row.kernels)]


def test_a_backward_has_its_own_kernels(tmp_path):
    table = commands.ROOT / "examples/rms_norm_cases.py"
    commands.run_here("inspect", "--cases", table, "-k", "8x1024/bf16", "--out", "out.csv", cwd=tmp_path)
    rows = load_results(tmp_path / "out.csv").rows
    assert [[each.name for each in parse_kernels(row.kernels)] for row in rows] == [["forward_rows"], ["backward_rows"]]


@pytest.mark.parametrize("way", ["plain", "prewarmed", "custom", "function", "compiled", "reads"])
def test_a_launch_is_found_however_it_is_made(inspected, way):
    assert widths(inspected[1][f"even {way}"]) == [({"x": 16}, {"out": 16})]


def test_each_case_has_its_real_specialisation_and_no_memory(inspected):
    rows = inspected[1]
    assert widths(rows["odd plain"]) == [({"x": 2}, {"out": 2})]
    assert widths(rows["shifted plain"]) == [({"x": 2}, {"out": 16})]
    assert widths(rows["huge plain"]) == [({"x": 16}, {"out": 16})]


@pytest.mark.parametrize("case", ["even tuned", "odd tuned"])
def test_every_candidate_of_an_autotuner_is_compiled(inspected, case):
    names = [each.name for each in parse_kernels(inspected[1][case].kernels)]
    assert names == ["twice[BLOCK=128,warps=4,stages=3]", "twice[BLOCK=1024,warps=4,stages=3]"]


def test_registers_and_spills(inspected):
    (kernel,) = parse_kernels(inspected[1]["even spills"].kernels)
    assert kernel.registers == 32
    assert kernel.spills > 0
    assert parse_kernels(inspected[1]["even plain"].kernels)[0].spills == 0


@pytest.mark.parametrize(
    ("way", "status", "detail"),
    [
        ("reads", "pass", "taken as zeros"),
        ("waits", "skip", "depend on what its tensors hold"),
        ("sparse", "skip", "it needs real tensors"),
        ("eager", "skip", "it launches no Triton kernel"),
        ("broken", "error", "while compiling misspelt"),
        ("greedy", "error", "OutOfResources while compiling product"),
        ("buggy", "error", "AttributeError while preparing the launch"),
    ],
)
def test_what_cannot_be_compiled_says_why(inspected, way, status, detail):
    row = inspected[1][f"even {way}"]
    assert row.status == status
    assert detail in row.detail


def test_an_error_is_exit_1_and_its_command_repeats_it(inspected):
    run, rows, folder = inspected
    assert run.returncode == 1
    (command,) = re.findall(r"kbench inspect .*way=broken.*", run.stdout)
    assert commands.run_here(*shlex.split(command)[1:], "--out", "again.csv", cwd=folder).returncode == 1
    assert [row.detail for row in load_results(folder / "again.csv").rows] == [rows["even broken"].detail]


def test_a_report_shows_an_inspection(inspected, kbench):
    status, stdout, _ = kbench("report", inspected[2] / "out.csv")
    assert status == 0
    assert re.search(r"normalise +32 +[\d,]+ ", stdout)
    pytest.importorskip("matplotlib")
    assert kbench("report", inspected[2] / "out.csv", "--html", "page.html")[0] == 0
    assert "<td>normalise</td>" in Path("page.html").read_text()


def test_the_planted_mask_fails_the_comparison_and_names_the_kernel(tmp_path, kbench):
    project = planted.copy_project(tmp_path / "project")

    def inspect(out, *more):
        command = [sys.executable, "-m", "kbench", "inspect", "sub", "--dtype", "bf16", "--out", tmp_path / out]
        subprocess.run([*command, "-k", "contiguous", *more], cwd=project, check=True, capture_output=True)
        return tmp_path / out

    base = inspect("base.csv", "--jobs", "2")
    assert inspect("same.csv", "--jobs", "1").read_bytes() == base.read_bytes()
    assert kbench("compare", "base.csv", "same.csv")[0] == 0

    planted.plant_mask(project)
    status, stdout, _ = kbench("compare", base, inspect("masked.csv"))
    assert status == 1
    assert "sub contiguous/8191x8193/bf16" in stdout
    assert "flat: loads of a and b narrowed from 16 to 2 bytes" in " ".join(stdout.split())


MERGED_LATE = pytest.mark.xfail(
    triton.__version__.startswith("3.6."),
    reason="Triton 3.6 leaves four 4-byte loads in the LLVM IR that kbench reads; the AMD backend merges them later",
    strict=True,
)


@pytest.mark.parametrize("target", ["sm_80", "sm_100", pytest.param("gfx942", marks=MERGED_LATE)])
def test_each_target_traces_every_access_to_a_pointer(tmp_path, target):
    cases = "contiguous/8191x8193/bf16,misaligned/8192x8192/bf16,transposed/8192x8192/int8,contiguous/2147483656/int8"
    run = commands.run_here("inspect", "sub", "-k", cases, "--target", target, "--out", "out.csv", cwd=tmp_path)
    assert run.returncode == 0, run.stdout + run.stderr
    found = {row.case: parse_kernels(row.kernels)[0] for row in load_results(tmp_path / "out.csv").rows}
    assert {case: (kernel.name, kernel.loads, kernel.stores) for case, kernel in found.items()} == {
        "contiguous/8191x8193/bf16": ("flat", {"a": 16, "b": 16}, {"out": 16}),
        "contiguous/2147483656/int8": ("flat", {"a": 16, "b": 16}, {"out": 16}),
        "misaligned/8192x8192/bf16": ("realigned", {"a": 8, "b": 8}, {"out": 8}),
        "transposed/8192x8192/int8": ("tiled_bytes", {"a": 16, "b": 16}, {"out": 16}),
    }
    assert all(0 < each.registers < 256 and UNTRACED not in each.loads for each in found.values())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--target", "sm_86"], "unknown target 'sm_86'; choose from sm_80, sm_90, sm_100, gfx942"),
        (["--target", "h100"], "did you mean sm_90?"),
        (["sub", "--backend", "cpu"], "inspect takes the triton backend and your own kernels, not cpu"),
        (["sub", "-k", "refused"], "no case matches"),
        (["sub", "--jobs", "0"], "--jobs takes a number from 1"),
    ],
)
def test_bad_usage(kbench, arguments, message):
    status, _, stderr = kbench("inspect", *arguments)
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr
