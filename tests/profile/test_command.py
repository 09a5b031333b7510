"""`kbench profile`, from the command line."""

import json

import pytest

from tests.support.commands import ROOT, run_here

pytest.importorskip("triton")

pytestmark = pytest.mark.slow

TABLE = """
import os, torch, triton, triton.language as tl
from kbench.spec import Call, Op, Tensor, sweep

@triton.jit
def double(x, out, n, BLOCK: tl.constexpr = 8, EVEN: tl.constexpr = False):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = at < (n if not EVEN else 2**30)
    tl.store(out + at, (2 + (BLOCK == 64)) * tl.load(x + at, inside), inside)

inferred = triton.heuristics({"EVEN": lambda a: a["n"] % a["BLOCK"] == 0 and (a["BLOCK"] != 16 or os.abort())})(double)

def fixed(x):
    assert x.is_cuda
    inferred[(triton.cdiv(x.numel(), 128),)](x, out := torch.empty_like(x), x.numel(), BLOCK=128)
    return out

def tuned(*blocks):
    kernel = triton.autotune([triton.Config({"BLOCK": each}) for each in blocks], key=[])(inferred)
    def call(x):
        kernel[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](x, out := torch.empty_like(x), x.numel())
        return out
    return call

def copying(x):
    return x.t().contiguous().mul_(2).t()

impls = {"fixed": fixed, "tuned": tuned(128, 32), "spoilt": tuned(128, 64), "copying": copying}
op = Op(lambda x: 2 * x, sweeps=[sweep("a", call=lambda n: Call(Tensor((n, 128), "fp32")), n=[3])], impls=impls)
"""


# Gives the interpreter a clock, by which the wrong block of 64 is the fastest.
WITH_TIMES = """
import contextlib
from kbench.profile import tuning
times_us = {32: 10.2, 64: 1, 128: 20, 256: 10, 512: 30}
tuning._has_times = lambda runner: True
tuning._Tuner._measuring = lambda self: contextlib.nullcontext(lambda each: times_us[dict(each)["BLOCK"]])
"""


def profile(folder, backend, *arguments, table=TABLE):
    (folder / "table.py").write_text(table)
    done = run_here("profile", "--cases", "table.py", "--backend", backend, "--format", "json", *arguments, cwd=folder)
    return done, json.loads(done.stdout)["cases"][0] if done.stdout else None


def verdicts(case):
    (tuning,) = case["tunings"]
    return {each["configuration"]["BLOCK"]: each["verdict"] for each in tuning["tried"]}


@pytest.mark.parametrize("backend", ["fixed", "tuned"])
def test_each_configuration_is_checked_and_a_crash_loses_no_other(tmp_path, backend):
    done, case = profile(tmp_path, backend, "--tune", "BLOCK=16,32,64,256,100")
    assert done.returncode == 0, done.stderr
    assert verdicts(case) == {128: "right", 16: "error", 32: "right", 64: "wrong", 256: "right", 100: "error"}
    assert any("scaled the grid" in each for each in case["tunings"][0]["notes"]) == (backend == "fixed")
    assert case["compiled"][0]["registers"] and [each["name"] for each in case["steps"]] == ["double"]


@pytest.mark.parametrize("backend", ["fixed", "tuned"])
def test_the_fastest_right_configuration_wins_and_is_measured_again(tmp_path, backend):
    done, case = profile(tmp_path, backend, "--tune", "BLOCK=32,64,256,512", table=TABLE + WITH_TIMES)
    (tuning,), (smallest,) = case["tunings"], json.loads(done.stdout)["smallest_sets"]
    assert (tuning["best"]["BLOCK"], tuning["remeasured_us"]) == (256, [20, 10])
    assert {each["configuration"]["BLOCK"] for each in tuning["tried"] if each["was_dropped"]} == {128, 512}
    assert smallest["configurations"] == [tuning["best"]] and "2.00x as fast with BLOCK=256" in case["findings"][0]
    text = run_here("profile", "--cases", "table.py", "--backend", backend, "--tune", "BLOCK=256", cwd=tmp_path).stdout
    assert "triton.Config({'BLOCK': 256}" in text and "right, best" in text


def test_an_autotuners_configurations_are_listed_even_if_one_fails_the_case(tmp_path):
    done, case = profile(tmp_path, "spoilt")
    assert (done.returncode, verdicts(case)) == (1, {128: "right", 64: "wrong"})


def test_an_unknown_name_lists_the_known_ones(tmp_path):
    done, case = profile(tmp_path, "fixed", "--tune", "BLOK=32")
    assert done.returncode == 2 and "double has BLOCK, EVEN" in case["notes"][-1]


def test_a_copy_is_found_traced_and_drawn(tmp_path):
    files = ["--trace", "trace.json", "--out", "rows.csv"]
    _, case = profile(tmp_path, "copying", "--set", "n=8192", *files)
    assert any(each.startswith("A copy from .contiguous() at table.py:") for each in case["findings"])
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(each["ph"] == "X" for each in events) == len(case["steps"]) + len(case["torch_steps"])
    pytest.importorskip("matplotlib")
    assert run_here("report", "rows.csv", "--html", "page.html", cwd=tmp_path).returncode == 0
    assert 'class="timeline"' in (tmp_path / "page.html").read_text()


def test_it_refuses_many_cases_and_another_programs_file(tmp_path):
    assert "profile takes up to 32" in run_here("profile", "sub", cwd=tmp_path).stderr
    (tmp_path / "mine.json").write_text("{}")
    assert "is not a trace" in profile(tmp_path, "fixed", "--trace", "mine.json")[0].stderr


@pytest.mark.gpu
def test_the_first_finding_names_each_planted_cause(tmp_path):
    done = run_here(
        "profile", "--cases", ROOT / "benchmarks/profiles/slow_kernels.py", "--format", "json", cwd=tmp_path
    )
    first = {each["backend"]: " ".join(each["findings"][:1]) for each in json.loads(done.stdout)["cases"]}
    words = {"hidden_copy": ".contiguous()", "spills": "spills", "few_programs": "32 programs on"}
    words |= {"uncoalesced": "coalesced", "host_synchronisation": "waits for the GPU"}
    assert all(word in first[name] for name, word in words.items()), first
