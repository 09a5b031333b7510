"""A user's kernel through the real command line: with --impl, in a table, or against a torch operator."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from kbench import read_results
from kbench.results.reader import load_results
from kbench.testing import make_test
from tests.support import commands
from tests.support.commands import git, snapshot
from tests.support.runs import save

pytest.importorskip("triton")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
EXAMPLES = commands.ROOT / "examples"


def run(*arguments, cwd):
    done = commands.run_here("run", *arguments, "--out", "out.csv", cwd=cwd)
    return done, " ".join(done.stdout.split()), read_results(cwd / "out.csv")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_the_readmes_example_passes_forward_and_backward(tmp_path, device):
    selected = ["--shape", "8x1024", "--dtype", "bf16", "--device", device]
    _, shown, rows = run("--cases", EXAMPLES / "rms_norm_cases.py", *selected, cwd=tmp_path)
    assert dict(zip(rows.case, rows.status, strict=True)) == {
        "rows/8x1024/bf16": "pass",
        "rows/8x1024/bf16/backward": "pass",
    }, shown


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_the_worked_example_passes(tmp_path, device):
    done, shown, rows = run("--cases", EXAMPLES / "softmax_cases.py", "--device", device, cwd=tmp_path)
    assert done.returncode == 0, shown
    assert set(zip(rows.op, rows.backend, rows.status, strict=True)) == {("softmax", "fused", "pass")}
    if device == "cpu":
        assert rows.time_us.isna().all()
        assert "8 passes: under Triton's interpreter, with its bf16 faults corrected" in shown
    else:
        assert rows.set_index("case").flops["speed/4096x4096/bf16"] == 5 * 4096**2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_a_triton_kernel_that_skips_its_tail_is_one_group_with_a_script(tmp_path, device):
    source = (EXAMPLES / "my_sub.py").read_text()
    (tmp_path / "my.py").write_text(source.replace("triton.cdiv(a.numel(), 1024)", "a.numel() // 1024"))
    selected = ["--dtype", "int16", "-k", "contiguous,alpha/33", "--no-time", "--device", device]
    done, shown, rows = run("sub", "--impl", "my.py:my_sub", *selected, cwd=tmp_path)
    assert (done.returncode, set(rows.backend), shown.count("FAIL")) == (1, {"my_sub"}, 1)
    assert "It fails only when the length is not a multiple of 1024." in shown
    assert "its signature has no alpha=" in shown
    assert re.search(r"\d+ skipped \(\d+%\)", shown)

    (script,) = re.findall(r"Shrunk to the call \(int16\[1x1\], int16\[1x1\]\): python (\S+)", shown)
    for verdict in ("AssertionError: output left unwritten", "The kernel is right"):
        again = subprocess.run([sys.executable, "-B", tmp_path / script], capture_output=True, text=True, cwd="/")
        assert verdict in again.stdout + again.stderr
        (tmp_path / "my.py").write_text(source)


KERNELS = """
import torch
print("chatter")
def never(*args, **kwargs):
    raise NotImplementedError("not yet")
def raises(a, b):
    return a.nonsense
"""


@pytest.mark.slow
def test_implementations_run_beside_what_backend_asks_for(tmp_path):
    (tmp_path / "my.py").write_text(KERNELS)
    impls = ["--impl", "torch:sub", "--impl", "my.py:raises", "--backend", "torch", "--shrink", 0]
    done, shown, rows = run("sub", *impls, "-k", "contiguous/33x65/fp32", cwd=tmp_path)
    assert done.returncode == 1
    assert dict(zip(rows.backend, rows.time_us > 0, strict=True)) == {"sub": True, "raises": False, "torch": True}
    assert "(my.py, line 7: return a.nonsense)" in shown
    assert list(rows.location) == ["", "my.py:7", ""]
    assert "chatter" not in shown
    (command,) = re.findall(r"kbench run .*", done.stdout)
    assert shlex.split(command)[5:7] == ["--impl", "my.py:raises"]


def test_a_kernel_that_only_skips_fails_the_run_even_beside_one_that_passes(tmp_path):
    (tmp_path / "my.py").write_text(KERNELS)
    impls = ["--impl", "torch:sub", "--impl", "my.py:never"]
    done, shown, _ = run("sub", *impls, "-k", "contiguous/33x65/fp32", "--no-time", cwd=tmp_path)
    assert done.returncode == 2
    assert "not implemented: not yet" in shown
    assert "nothing of never was checked" in done.stderr


def test_a_crash_on_import_is_one_line(kbench, tmp_path):
    (tmp_path / "my.py").write_text("import ctypes\nctypes.string_at(0)")
    status, stdout, stderr = kbench("run", "sub", "--impl", "my.py:f")
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert "killed by signal 11 while importing" in stderr


@pytest.mark.slow
def test_a_torch_operator_needs_no_table(tmp_path):
    (tmp_path / "my.py").write_text(
        "import torch\ndef flat(x, dim):\n"
        "    return torch.softmax(x.as_strided(x.shape, torch.empty(x.shape).stride()), dim)"
    )
    selected = ["--dtype", "fp32", "--shape", "5x5,7x9", "--layout", "contiguous,transposed", "--shrink", 0]
    done, shown, rows = run("torch:softmax", "--impl", "my.py:flat", *selected, cwd=tmp_path)
    assert done.returncode == 1
    assert "It fails only when the layout is transposed." in shown
    assert set(rows[rows.time_us > 0].case) == {f"plain/{x}/fp32{y}" for x in ("5x5", "7x9") for y in ("", "/backward")}
    assert "sample/5x5/fp32/arg2=-1/transposed" in set(rows[rows.status == "fail"].case)


TABLE = """
from kbench.spec import Op, sweep
from mine.kernel import plus_one
OP = Op(reference=lambda x: x + 1, impls={"triton": plus_one}, sweeps=[sweep("tiny", shape=[4, 5])])
"""


@pytest.fixture
def project(tmp_path):
    """A package in src/, as an editable install leaves it, with a table and a kernel for sub."""
    (tmp_path / "src/mine").mkdir(parents=True)
    (tmp_path / "src/mine/__init__.py").touch()
    (tmp_path / "src/mine/kernel.py").write_text("def plus_one(x): return x + 1\ndef minus(a, b): return a - b\n")
    (tmp_path / "inc.py").write_text(TABLE)
    (tmp_path / "pyproject.toml").write_text('[tool.kbench]\ncases = "inc.py"\nimpl.sub = "mine.kernel:minus"\n')
    return tmp_path


@pytest.mark.slow
def test_one_line_runs_the_tables_in_pytest(project):
    (project / "src/mine/kernel.py").write_text("def plus_one(x): return x + 1 + (len(x) == 5)\n")
    (project / "test_mine.py").write_text("import kbench.testing\ntest_kernels = kbench.testing.make_test('inc')\n")
    environment = os.environ | {"PYTHONPATH": f"{project / 'src'}:{commands.ROOT}", "COLUMNS": "200"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=project, env=environment, capture_output=True, text=True
    )
    assert "1 failed, 2 passed" in done.stdout
    assert "FAILED test_mine.py::test_kernels[inc-triton-tiny/5] - Failed: wrong values" in done.stdout
    assert "kbench run inc -k tiny/5 --cases inc.py --backend triton" in done.stdout


def test_in_pytest_a_kernel_that_only_skips_fails_even_beside_one_that_passes(tmp_path, pytestconfig):
    (tmp_path / "my.py").write_text(KERNELS)
    (tmp_path / "t.py").write_text("from kbench.spec import *\nOP = Op(abs, sweeps=[sweep('a', shape=[4, 5])])")

    def some_case_ran(*impls):
        make_test(cases=tmp_path / "t.py", impl=impls, device="cpu")(None, pytestconfig)

    some_case_ran("torch:abs")
    with pytest.raises(pytest.fail.Exception, match="nothing of never was checked"):
        some_case_ran("torch:abs", f"{tmp_path}/my.py:never")


def test_make_test_refuses_an_option_that_it_does_not_take():
    with pytest.raises(pytest.fail.Exception, match="unknown option 'out'"):
        make_test("sub", out="rows.csv")


def test_a_kernel_that_passed_only_on_empty_tensors_has_passed_nothing(tmp_path, pytestconfig):
    table = "from kbench.spec import *\nOP = Op(abs, impls={'mine': abs}, sweeps=[sweep('a', shape=[0, (3, 0)])])"
    (tmp_path / "t.py").write_text(table)
    done, _, _ = run("--cases", "t.py", cwd=tmp_path)
    assert (done.returncode, "passed only on empty tensors" in done.stderr) == (2, True)
    with pytest.raises(pytest.fail.Exception, match="passed only on empty tensors"):
        make_test(cases=tmp_path / "t.py")(None, pytestconfig)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.slow
def test_the_gate_runs_each_side_on_its_own_revision_of_the_users_code(kbench, project, tmp_path_factory):
    git(project, "init", "--quiet")
    git(project, "add", ".")
    git(project, "commit", "--quiet", "--message", "Base")
    (project / "src/mine/kernel.py").write_text(
        "import time\ndef plus_one(x): return x + 1 + (len(x) == 5)\ndef minus(a, b): time.sleep(0.01); return a - b\n"
        "def new(a, b): return a - b\n"
    )
    (project / "pyproject.toml").write_text(
        '[tool.kbench]\ncases = "inc.py"\nimpl.sub = ["mine.kernel:minus", "mine.kernel:new"]'
    )
    before, out = snapshot(project), tmp_path_factory.mktemp("out") / "new.csv"
    arguments = ["--base", "HEAD", "-k", "tiny,contiguous/15/fp32", "--device", "cpu"]
    environment = {"PYTHONPATH": str(project / "src"), "PYTHONDONTWRITEBYTECODE": ""}
    done = commands.run_apart(
        "gate", *arguments, "--threshold", "300%", "--format", "json", "--out", out, cwd=project, **environment
    )
    assert done.returncode == 1, done.stderr
    verdicts = {(each["backend"], each["case"]): each["verdict"] for each in json.loads(done.stdout)["cases"]}
    assert verdicts.pop(("triton", "tiny/4")) in ("same", "inconclusive")
    assert verdicts == {
        ("triton", "tiny/5"): "broken",
        ("minus", "contiguous/15/fp32"): "regressed",
        ("new", "contiguous/15/fp32"): "added",
    }
    assert snapshot(project) == before

    # In `compare`, a kernel that a table has lost is missing, and one that was not asked for is not.
    rows = load_results(out).rows
    passing = [row for row in rows if row.status == "pass"]
    base = save(out.with_name("base.csv"), passing)
    for lost, status in (("triton", 1), ("nothing", 0)):
        assert kbench("compare", base, save(out, [row for row in passing if row.backend != lost]))[0] == status


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_gate_refuses_to_measure_code_from_elsewhere_against_itself(kbench, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.kbench]\nimpl.sub_ = "torch:Tensor.sub_"')
    git(tmp_path, "init", "--quiet")
    git(tmp_path, "commit", "--quiet", "--allow-empty", "--message", "Base")
    status, _, stderr = kbench("gate", "sub", "--backend", "torch", "--base", "HEAD")
    assert status == 2
    assert "sub on torch is not loaded from this repository" in stderr
