"""`--precision`, from the option to the row, the resumed file and the script."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

from kbench import UsageError, read_results, run
from kbench.runs.options import Options, parse_settings
from tests.support import problems

TABLE = """
from kbench.spec import Op, sweep
def narrow(x): return x.bfloat16().float().exp()
OP = Op(lambda x: x.exp(), impls={"narrow": narrow}, sweeps=[sweep("a", shape=[64])], precision="bf16")
"""


@pytest.mark.parametrize(
    ("given", "name"),
    [("TF32", "tf32"), ("half", "fp16"), ("e4m3", "fp8_e4m3"), (torch.bfloat16, "bf16"), ("exact",) * 2],
)
def test_a_precision_may_be_spelt_as_a_dtype(given, name):
    assert parse_settings(Options(precision=given)).precision == name


@pytest.mark.parametrize("given", ["int8", "tf23", "", {"result": "bf16"}])
def test_any_other_is_bad_usage(given):
    with pytest.raises(UsageError, match="precision"):
        parse_settings(Options(precision=given))


def test_it_replaces_the_tables_in_the_row_the_command_the_script_and_a_resumed_run(kbench, monkeypatch):
    Path("precise.py").write_text(TABLE)
    command = "run", "--cases", "precise.py", "--no-time", "--device", "cpu", "--out", "a.csv"
    assert kbench(*command)[0] == 0
    status, stdout, _ = kbench(*command, "--precision", "float32", "--shrink", "1")
    assert (status, "--precision fp32" in " ".join(stdout.split())) == (1, True)
    assert '"precision":"fp32"' in read_results("a.csv").settings[0]
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(AssertionError, match="wrong values"):
        runpy.run_path(str(next(Path("a.repro").iterdir())))
    status, _, stderr = kbench(*command, "--resume")
    assert (status, "--precision differs (fp32 there, none here)" in stderr) == (2, True)


def test_a_problem_takes_it_too(tmp_path):
    problem = problems.problem(tmp_path / "p.py", "return x.exp()")
    solution = problems.solution(tmp_path / "s.py", "return x.half().float().exp()")
    options = {"cases": problem, "impl": solution, "device": "cpu", "no_time": True}
    assert [set(run(precision=each, **options).status) for each in (None, "tf32")] == [{"fail"}, {"pass"}]
