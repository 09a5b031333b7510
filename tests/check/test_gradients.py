"""A backward is judged as a forward is, and timed alone."""

import time

import pytest
import torch
import torch.nn.functional as F

from kbench.model.detail import describe
from kbench.model.outcome import Cause
from kbench.spec import Tensor
from tests.check.guards.tables import weighted_rms_norm
from tests.check.guards.training import FlashAttention, rms_norm_with
from tests.support.checks import DEVICES, last_outcome, one_call, outcomes


def norm(dtype="fp32", rows=64, **options):
    x, weight = Tensor((rows, 96), dtype, requires_grad=True), Tensor((96,), dtype, requires_grad=True)
    return one_call(weighted_rms_norm, x, weight, **options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32", "fp64"])
def test_a_right_backward_passes_in_a_row_of_its_own(dtype, device):
    found = outcomes(norm(dtype), rms_norm_with(None), device)
    assert {name: describe(each) for name, each in found.items()} == {"a": "", "a/backward": ""}
    assert device == "cpu" or found["a/backward"].timing.timer == "graph"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("bug", "cause", "words"),
    [
        ("no dweight", Cause.MISSING_GRADIENT, "the gradient of weight is None"),
        ("also in .grad", Cause.DOUBLED_GRADIENT, "the gradient of weight is returned and also added into .grad"),
        ("also in a leaf's .grad", Cause.DOUBLED_GRADIENT, "the gradient of weight"),
        ("zero dweight", Cause.WRONG_VALUES, "zero throughout"),
        ("narrow dweight", Cause.WRONG_VALUES, "in the gradient of weight"),
        ("no correction", Cause.WRONG_VALUES, "in the gradient of x"),
        ("no strides", Cause.WRONG_VALUES, "this one is transposed"),
        ("no row stride", Cause.STRAY_READ, "this one is broadcast"),
        ("unwritten row", Cause.UNWRITTEN_OUTPUT, "of the gradient of x got no value; only row 63"),
        ("in the incoming", Cause.CHANGED_INPUT, 'may_overwrite=["grad"]'),
    ],
)
def test_a_wrong_backward_fails_behind_a_right_forward(bug, cause, words, device):
    forward, backward = outcomes(norm("bf16"), rms_norm_with(bug), device, timed=False).values()
    assert (forward.cause, backward.cause) == (None, cause), describe(backward)
    assert words in describe(backward)


def test_adding_into_an_existing_grad_in_the_place_of_returning_is_right():
    assert last_outcome(norm("bf16"), rms_norm_with("in .grad instead")).cause is None


def test_a_kernel_with_no_autograd_has_a_missing_gradient():
    outcome = last_outcome(norm(), lambda x, weight: weighted_rms_norm(x, weight).detach())
    assert (outcome.cause, "the result has no grad_fn" in outcome.message) == (Cause.MISSING_GRADIENT, True)


X, Y = (Tensor((33, 40), "bf16", requires_grad=True) for _ in range(2))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("reference", "kernel"),
    [
        pytest.param(lambda x, y: (x.float() + y.float()).to(x.dtype), torch.add, id="the incoming gradient itself"),
        pytest.param(lambda x, y: x + 0 * y, lambda x, y: x.clone(), id="None for zeros"),
        pytest.param(lambda x, y: x * 2, lambda x, y: x * 2 + y * 0, id="zeros for None"),
        pytest.param(lambda x, y: (x * y).float().sum(), lambda x, y: (x * y).sum(dtype=torch.float32), id="a loss"),
        pytest.param(lambda x, y: {"a": x.exp(), "b": (y * x, x.argmax())}, None, id="several outputs"),
        pytest.param(lambda x, y: x.float().softmax(0).to(x.dtype), lambda x, y: x.softmax(0), id="zero in theory"),
        pytest.param(lambda x, y: x.mul_(y), None, id="in place"),
    ],
)
def test_what_autograd_allows_passes(reference, kernel, device):
    found = outcomes(one_call(reference, X, Y), kernel or reference, device)
    assert [each.cause for each in found.values()] == [None, None], list(map(describe, found.values()))


@pytest.mark.parametrize(("dk_factor", "cause"), [(1, None), (1.05, Cause.WRONG_VALUES)])
def test_torchs_fused_attention_is_taken_apart_in_its_backward_too(dk_factor, cause):
    op = one_call(
        F.scaled_dot_product_attention, *(Tensor((1, 2, 65, 32), "bf16", requires_grad=True) for _ in range(3))
    )
    assert last_outcome(op, lambda *args: FlashAttention.apply(*args, dk_factor)).cause is cause


def test_every_output_gets_an_incoming_gradient():
    outcome = last_outcome(one_call(lambda x: (x.sin(), x.cos()), X), lambda x: (x.sin(), x.cos().detach() + 0 * x))
    assert outcome.cause is Cause.WRONG_VALUES


def test_a_tensor_that_is_passed_twice_has_one_gradient():
    assert (
        last_outcome(one_call(torch.mul, X, X), lambda a, b: a * b.detach()).elements.output == "the gradient of input"
    )
    assert last_outcome(one_call(torch.mul, X, X), lambda a, b: b * a).cause is None


def test_the_forward_runs_as_in_training():
    found = outcomes(one_call(F.silu, X), lambda x: F.silu(x) + x.requires_grad)
    assert found["a"].cause is Cause.WRONG_VALUES


def test_the_time_of_a_backward_leaves_out_the_forward():
    def slow_forward(x):
        time.sleep(0.02)
        return x.sin()

    forward, backward = (
        x.timing.calls.kernel for x in outcomes(one_call(torch.sin, X), slow_forward, timed=True).values()
    )
    assert min(backward) < 20_000 <= min(forward)


def test_a_reference_with_no_gradient_is_a_mistake_in_the_table():
    outcome = last_outcome(one_call(lambda x: x.detach().exp(), X), torch.exp)
    assert describe(outcome).startswith("a mistake in the table: NoGradient while running the reference: nothing that")


def test_only_the_kernel_gets_incoming_gradients_that_are_not_contiguous():
    seen = {"reference": set(), "kernel": set()}

    def noting(who, function):
        def call(x):
            out = function(x)
            out.register_hook(lambda gradient: seen[who].add(gradient.is_contiguous()))
            return out

        return call

    op = one_call(noting("reference", torch.tanh), Tensor((8, 16), "fp32", requires_grad=True))
    (backward,) = [name for name in op.cases() if name.endswith("backward")]
    assert last_outcome(op, noting("kernel", lambda x: 2 * (2 * x).sigmoid() - 1), only=[backward]).cause is None
    assert seen == {"reference": {True}, "kernel": {True, False}}
