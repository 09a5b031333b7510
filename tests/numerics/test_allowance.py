"""Faults of a rounding or two in 16 bits. `benchmarks.allowances` tries these kernels on many more cases."""

from functools import partial

import pytest
import torch

from benchmarks.allowances import judge
from benchmarks.narrow_kernels import FAMILIES, chop, in_fp32, running_sum
from kbench.model.detail import describe
from kbench.model.outcome import Cause
from kbench.model.stops import WrongResult
from kbench.spec import Call, Op, Tensor, sweep
from tests.support.checks import check


def kernels(kind):
    return [(name, label) for name, family in FAMILIES.items() for label in getattr(family, kind)]


@pytest.mark.parametrize(("name", "label"), kernels("wrong"))
def test_a_subtle_fault_fails(name, label):
    family = FAMILIES[name]
    outcome = judge(family, family.wrong[label], family.wrong_at[-2], "bf16", "normal", 0, "cpu")
    assert outcome.cause in (Cause.WRONG_VALUES, Cause.BIASED)
    assert outcome.margin > 1


@pytest.mark.parametrize(("name", "label"), kernels("right"))
@pytest.mark.parametrize(("shape", "values"), [((1, 512), "duplicates"), ((9, 65), "normal")])
def test_other_roundings_pass(name, label, shape, values):
    assert judge(FAMILIES[name], FAMILIES[name].right[label], shape, "bf16", values, 0, "cpu").cause is None


def test_a_lone_element_that_cancels_is_not_failed_on_an_early_estimate():
    family = FAMILIES["matmul"]
    assert judge(family, family.right["split in two"], (1, 512), "bf16", "normal", 4, "cpu").cause is None


def test_a_bias_is_put_in_words():
    outcome = judge(FAMILIES["silu"], FAMILIES["silu"].wrong["chops"], (8, 1024), "bf16", "normal", 0, "cpu")
    assert outcome.cause is Cause.BIASED
    assert outcome.bias.mean == pytest.approx(-0.0028, rel=0.1)  # half a last bit
    assert describe(outcome).startswith("biased values: on average 0.2")
    assert "% too close to zero" in describe(outcome)


def passes(reference, kernel, dtype, precision=None):
    def call(shape):
        return Call(Tensor(shape, dtype), Tensor(shape, dtype))

    op = Op(reference, precision=precision, sweeps=[sweep("a", shape=[(256, 192)], call=call)])
    try:
        return check(op, *op.cases().values(), kernel).was_right
    except WrongResult:
        return False


def tf32(x):
    return (x.view(torch.int32) & -8192).view(torch.float32)


@pytest.mark.parametrize(
    ("precision", "dtype", "kernel"),
    [
        ("tf32", "fp32", lambda a, b: (tf32(a) * tf32(b)).sum(0)),
        ("bf16", "fp32", lambda a, b: (a.bfloat16() * b.bfloat16()).float().sum(0)),
        ("bf16", "bf16", lambda a, b: running_sum(a.float() * b, a.dtype, 32)),
    ],
)
def test_a_declared_precision_allows_what_it_names(precision, dtype, kernel):
    reference = in_fp32(lambda a, b: (a * b).sum(0))
    assert (passes(reference, kernel, dtype, precision), passes(reference, kernel, dtype)) == (True, False)


def test_a_bias_that_the_reference_has_too_is_allowed():
    chopped = partial(in_fp32, cast=chop)
    reference, kernel = chopped(lambda a, b: a * b.sigmoid()), chopped(lambda a, b: a / (1 + (-b).exp()))
    assert passes(reference, kernel, "bf16")
