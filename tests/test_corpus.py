"""The logic of benchmarks/corpus, on kernels of its own, since the published ones are not installed."""

import ast
import math
import os
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from typer.testing import CliRunner

from benchmarks.corpus import criteria, pool, rates, roster, rows
from benchmarks.corpus.__main__ import app
from benchmarks.corpus.edits import edits
from benchmarks.corpus.effect import MIN_ERROR_RATIO, error_ratio
from benchmarks.corpus.entry import Entry, Learnt
from benchmarks.corpus.libraries import entry_of
from benchmarks.corpus.libraries.tutorials import definition
from benchmarks.corpus.rows import Row
from kbench.spec import Call, Tensor
from tests.support.commands import pass_interpreted
from tests.support.corpus_worker import serve_badly

KERNEL = """
def total(x, out, n, SCALED):
    acc = tl.zeros([8], tl.float32)
    for start in range(0, n, 8):
        offsets = start + tl.arange(0, 8)
        acc += tl.load(x + offsets, mask=offsets < n, other=0.0)
    if SCALED:
        acc = acc * 0.5
    tl.store(out + 1, tl.sum(acc).to(tl.float16))
"""
SCRIPT = """
import triton
import triton.language as tl
import a_module_that_only_the_demonstration_needs

@triton.jit
def twice(x):
    return x * 2.0

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 128})], key=[])
@triton.jit
def kernel(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    tl.store(out + offsets, twice(tl.load(x + offsets, mask=offsets < n)), mask=offsets < n)

raise SystemExit("a demonstration ran")

def double(x):
    out = x.new_empty(x.shape)
    kernel[(1,)](x, out, len(x))
    return out
"""


def test_a_third_of_each_library_is_held_out_and_the_split_stays_as_it_was_first_drawn():
    assert " ".join(roster.HELD_OUT) == (
        "fla.chunk_rwkv6 fla.chunk_simple_gla fla.chunk_linear_attn fla.fused_recurrent_simple_gla fla.parallel_attn "
        "torch.flex_alibi torch.sdpa_math flag.split_kv tutorials.softmax tutorials.matmul "
        "liger.poly_norm liger.dyt liger.softmax liger.cross_entropy liger.jsd"
    )
    assert len(roster.DEVELOPMENT) == 30 and set(roster.STUDIED) <= set(roster.DEVELOPMENT)


@pytest.mark.parametrize("small", [False, True])
def test_every_kernel_has_an_entry_that_needs_no_library(small):
    assert all(entry_of(name, small).call.tensors for name in roster.KERNELS)


def test_edits_spare_addresses_and_dead_branches():
    (tree,) = ast.parse(KERNEL).body
    before, found = ast.unparse(tree), list(edits(tree, {"SCALED": False}, "tl.float16"))
    assert sorted(each.kind for each in found) == [
        *("16-bit accumulator", "comparison", "dropped term", "loop bound", "scaled store")
    ]
    mutated = {each.kind: ast.unparse(each.apply(tree)) for each in found}
    assert mutated["loop bound"] == before.replace("range(0, n, 8)", "range(0, n - 8, 8)")
    assert mutated["scaled store"] == before.replace("tl.sum(acc).to", "(tl.sum(acc) * 1.02).to")
    assert ast.unparse(tree) == before
    assert "0.51" in [each.new for each in edits(tree, {"SCALED": True}, "tl.float16")]


def test_a_mutant_is_wrong_only_beyond_rounding():
    exact = torch.randn(1000, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    rounded, index = exact.bfloat16(), torch.tensor([0])
    assert error_ratio((exact * 1.0001).bfloat16(), rounded, exact) < MIN_ERROR_RATIO
    assert error_ratio((exact * 1.01).bfloat16(), rounded, exact) > MIN_ERROR_RATIO
    assert error_ratio(rounded.index_add(0, index, torch.tensor([0.04]).bfloat16()), rounded, exact) > MIN_ERROR_RATIO
    assert error_ratio(rounded.index_fill(0, index, math.nan), rounded, exact) == math.inf


def test_a_scalar_that_happens_to_be_exact_still_has_room_for_a_rounding():
    one = torch.ones(())
    assert error_ratio(one - 2**-24, one, one.double()) < MIN_ERROR_RATIO


@pytest.mark.parametrize(
    "criterion",
    [
        criteria.allclose(0.01, 0, q=(0.1, 0)),
        criteria.rms_ratio(0.01, q=0.1),
        criteria.times_baseline(criteria.largest, 2, 0, q=100),
    ],
)
def test_a_criterion_takes_its_tolerance_by_the_name_of_the_tensor(criterion):
    exact = torch.ones(4, dtype=torch.float64)
    verdicts = [criterion(criteria.Compared(name, exact + 0.05, exact + 0.001, exact)) for name in ("q", "k")]
    assert verdicts == [True, False]
    assert not criterion(criteria.Compared("q", exact * math.nan, exact + 0.001, exact))


def last_row(subject, change=""):
    number = next(index for index, each in enumerate(subject.mutants, 1) if change in each.change) if change else 0
    return [*subject.trial(number)][-1]


def test_a_closed_kernel_is_judged_in_both_directions():
    trial = pytest.importorskip("benchmarks.corpus.trial")
    entry = Entry(partial(F.silu), lambda x: F.silu(x), Call(Learnt((4, 50), "fp32")), criteria.allclose(1, 0), "")
    subject = trial.Subject("silu", entry, torch.device("cpu"))
    unmodified, mutant = last_row(subject), last_row(subject, "the gradient of x: scaled")
    assert (unmodified.effect, unmodified.kbench, unmodified.assert_close) == (rows.UNMODIFIED, "pass", "pass")
    assert (mutant.effect, mutant.kbench, mutant.assert_close, mutant.library) == (rows.WRONG, "fail", "fail", "pass")
    assert mutant.direction == "backward"


@pytest.mark.skipif(os.environ.get("TRITON_INTERPRET") != "1", reason="the next test runs it")
def test_a_mutant_of_a_triton_helper_lasts_for_its_own_trial(tmp_path):
    from benchmarks.corpus.trial import Subject

    (script := tmp_path / "script.py").write_text(SCRIPT)
    entry = Entry(definition(script, "double"), lambda x: x * 2, Call(Tensor((50,), "fp32")), criteria.assert_close, "")
    subject = Subject("double", entry, torch.device("cpu"))
    mutant = last_row(subject, "kernel/twice at script.py:8:15: `2.0` -> `2.04`")
    assert (mutant.effect, mutant.kbench, mutant.relative_rms) == (rows.WRONG, "fail", "0.02")
    unmodified = last_row(subject)
    assert unmodified.kbench == "pass" and "autotune" not in unmodified.detail


@pytest.mark.slow
def test_under_the_interpreter():
    pytest.importorskip("triton")
    pass_interpreted([f"{__file__}::test_a_mutant_of_a_triton_helper_lasts_for_its_own_trial"])


def test_unmodified_kernels_come_first_and_a_run_resumes():
    done = [Row("a", "0", mutants="9", effect=rows.UNMODIFIED), Row("a", "2"), Row("c", "0", effect=rows.CRASHED)]
    schedule = pool.Schedule(["a", "b", "c"], done, mutants=3)
    assert [schedule.take({"a"}), schedule.take(set())] == [("b", 0), ("a", 1)]
    schedule.note(Row("b", "0", mutants="1", effect=rows.UNMODIFIED))
    assert [schedule.take(set()) for _ in range(3)] == [("b", 1), ("a", 3), None]


def test_rates_count_only_wrong_mutants_and_no_catch_by_a_judge_that_fails_everything():
    def row(kernel, mutant, effect, kbench):
        return Row(kernel, mutant, effect=effect, kbench=kbench, assert_close="fail", library="pass")

    given = [
        *(row("a", "0", rows.UNMODIFIED, "pass"), row("a", "1", rows.WRONG, "fail"), row("a", "2", rows.WRONG, "none")),
        *(row("a", "3", rows.ROUNDING, "fail"), row("a", "4", rows.CRASHED, ""), row("b", "1", rows.WRONG, "fail")),
    ]
    lines = list(rates.report("set", ["a"], given))
    assert "| kbench | 0 of 1 (0.0%) | 1 | 1 of 2 (50.0%) | 1 of 2 (50.0%) |" in lines
    assert "| assert_close | 1 of 1 (100.0%) | 0 | 2 of 2 (100.0%) | 0 of 0 |" in lines


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-k", "flex_alibi"], "no kernel"), (["-k", "liger"], "no folder"), (["-k", "sdpa"], "not a file of")],
)
def test_bad_usage_is_refused(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus.csv").write_text("my,own\n")
    result = CliRunner().invoke(app, ["--libs", ".", *arguments])
    assert result.exit_code == 2 and message in result.output
    assert (tmp_path / "corpus.csv").read_text() == "my,own\n"


@pytest.mark.slow
def test_a_worker_that_dies_or_hangs_costs_only_its_own_trial():
    found = pool.run(serve_badly, ["a"], [], pool.Limits(jobs=1, mutants=9, timeout_s=5, budget_s=math.inf))
    assert [(each.mutant, each.effect, each.detail) for each in found] == [
        ("0", rows.UNMODIFIED, ""),
        ("1", rows.WRONG, "the worker died"),
        ("2", rows.WRONG, "timed out after 5 s"),
        ("3", rows.WRONG, ""),
    ]
