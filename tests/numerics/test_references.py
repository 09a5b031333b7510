"""References of every kind are called only as the table declares, and are never silently taken to be exact."""

import math

import numpy as np
import pytest
import torch

from kbench.model.detail import describe
from kbench.model.outcome import Cause, Remark
from kbench.numerics import elements
from kbench.spec import Tensor, between
from tests.support.checks import DEVICES, last_outcome, one_call, outcomes


def norm(x):
    return x * (x * x).mean(-1, keepdim=True).rsqrt()


@pytest.mark.parametrize("large", [2**23, 2**11])
def test_a_reference_sees_only_the_values_that_a_kernel_sees(large, monkeypatch):
    monkeypatch.setattr(elements, "LARGE", large)
    monkeypatch.setattr(elements, "WINDOW", large // 2)
    seen = {"reference": set(), "kernel": set()}

    def noting(who, function):
        return lambda x: seen[who].add((x.dtype, x.shape, float(x.detach()[0, 0]))) or function(x)

    op = one_call(noting("reference", lambda x: norm(x) - x), Tensor((32, 256), "bf16", requires_grad=True))
    found = outcomes(op, noting("kernel", lambda x: (norm(x.float()) - x).bfloat16()))
    assert [describe(each) for each in found.values()] == ["", ""]
    assert seen["reference"] <= seen["kernel"]
    assert last_outcome(op, lambda x: (1.05 * norm(x.float()) - x).bfloat16()).cause


def by_numpy(x):
    return torch.from_numpy(np.tanh(x.numpy()) @ x.numpy().T)


def by_a_hidden_write(x):
    out = torch.zeros(len(x), len(x))
    out.numpy()[:] = by_numpy(x)
    return out


def partly_by_numpy(x):
    return torch.from_numpy(np.tanh(x.numpy())) @ x.T


@pytest.mark.parametrize("reference", [by_numpy, by_a_hidden_write, partly_by_numpy])
def test_a_reference_that_computes_out_of_sight_is_said_to(reference):
    op = one_call(reference, Tensor((48, 300), "fp32"))
    right = last_outcome(op, lambda x: (x.double().tanh() @ x.double().T).float())
    assert (right.cause, right.remarks) == (None, (Remark.OPAQUE_REFERENCE,))
    wrong = last_outcome(op, lambda x: x.tanh() @ x.T * 1.0001)
    assert (wrong.cause, wrong.remarks, wrong.reference_errors) == (
        Cause.WRONG_VALUES,
        (Remark.OPAQUE_REFERENCE,),
        None,
    )


def until_small(x):
    while x.abs().max() > 0.1:
        x = x.tanh() / 2
    return x


def experts(x, router):
    weights, chosen = (x @ router).float().softmax(-1).topk(2)
    out = torch.zeros_like(x, dtype=torch.float32)
    for expert in range(router.shape[1]):
        rows, slots = torch.where(chosen == expert)
        if len(rows):
            out.index_add_(0, rows, (x[rows].float() * (expert + 1)).sin() * weights[rows, slots, None])
    return out.to(x.dtype)


def dense_experts(x, router):
    weights, chosen = (x @ router).float().softmax(-1).topk(2)
    return (((x.float()[:, None] * (chosen[..., None] + 1)).sin()).to(x.dtype) * weights[..., None]).sum(1).to(x.dtype)


X, ROUTER = Tensor((256, 64), "bf16"), Tensor((64, 8), "bf16", scale=0.1)
DATA_DEPENDENT = [
    (until_small, lambda x: until_small(x.float()).bfloat16(), [X]),
    (experts, dense_experts, [X, ROUTER]),
    (lambda x: x[x * 3 > 1].view(-1, 1).exp() / 3, lambda x: (x[x * 3 > 1].float().exp() / 3).bfloat16()[:, None], [X]),
    (lambda x: x / x.norm().item(), lambda x: (x / x.float().norm()).bfloat16(), [X]),
    (lambda x: x / math.sqrt(x.square().sum().item()), lambda x: (x / x.float().norm()).bfloat16(), [X]),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("reference", "kernel", "args"), DATA_DEPENDENT)
def test_control_flow_and_shapes_may_depend_on_the_data(reference, kernel, args, device):
    op = one_call(reference, *args)
    right = last_outcome(op, kernel, device, timed=False)
    assert right.cause is None, describe(right)
    assert (Remark.OPAQUE_REFERENCE in right.remarks) == (reference is DATA_DEPENDENT[-1][0])
    assert last_outcome(op, lambda *args: kernel(*args) * 1.05, device, timed=False).cause


def scatter_by(winner):
    def scatter(base, index, source):
        writers = torch.arange(len(index), device=index.device)
        writer = index.new_full(base.shape[:1], -1).scatter_reduce(0, index, writers, winner, include_self=False)
        return torch.where(writer[:, None] >= 0, source[writer], base)

    return scatter


def assigned(base, index, source):
    out = base.clone()
    out[index] = source
    return out


SCATTERS = [
    assigned,
    lambda base, index, source: base.index_copy(0, index, source),
    lambda base, index, source: base.scatter(0, index[:, None].expand_as(source), source),
]


def scatter_table(reference):
    return one_call(
        reference, Tensor((64, 4), "fp32"), Tensor(100, "int64", values=between(0, 64)), Tensor((100, 4), "fp32")
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("after", [lambda x: x, lambda x: x.exp() * 3], ids=["as it is", "and more"])
@pytest.mark.parametrize("reference", SCATTERS)
def test_any_writer_may_win_a_scatter_but_their_sum_may_not(reference, after, device):
    op = scatter_table(lambda *args: after(reference(*args)))

    def cause(kernel):
        return last_outcome(op, lambda *args: after(kernel(*args)), device, timed=False).cause

    assert cause(scatter_by("amin")) is None
    assert cause(scatter_by("amax")) is None
    assert (
        cause(lambda base, index, source: base.index_fill(0, index, 0).index_add(0, index, source))
        is Cause.WRONG_VALUES
    )
    assert cause(lambda base, index, source: scatter_by("amin")(base, index, source.roll(1, 0))) is Cause.WRONG_VALUES


def test_the_winners_of_a_scatter_in_place_may_change_from_call_to_call():
    def reference(cache, index, source):
        cache[8:][index % 56] = source

    def kernel(cache, index, source):
        winners.reverse()
        cache[8:] = scatter_by(winners[0])(cache[8:], index % 56, source)

    winners = ["amin", "amax"]
    outcome = last_outcome(scatter_table(reference), kernel)
    assert (outcome.cause, outcome.remarks) == (None, (Remark.VARIES,))


def test_an_opaque_references_tolerance_follows_each_element():
    def layer_norm(x):
        centred = x.numpy() - x.numpy().mean(-1, keepdims=True)
        return centred / np.sqrt((centred**2).mean(-1, keepdims=True))

    op = one_call(layer_norm, Tensor((64, 64), "fp32", values=between(100, 101)))
    assert last_outcome(op, lambda x: torch.nn.functional.layer_norm(x, (64,), eps=0).numpy()).cause is None
    op = one_call(lambda x: torch.from_numpy(np.exp(x.numpy())), Tensor((64, 64), "fp32", scale=10))
    assert last_outcome(op, torch.exp).cause is None
    assert last_outcome(op, lambda x: x.clamp(min=0).exp()).cause is Cause.WRONG_VALUES


def test_an_opaque_reference_sees_only_values_that_its_table_could_have_drawn():
    def reference(x, fixed):
        assert x.dtype is torch.float32 and 1 <= x.min() <= x.max() <= 2 and fixed.tolist() == [0.25, 1.5]
        calls.append(None)
        return torch.from_numpy(np.log(x.numpy()) @ fixed.numpy())

    calls, op = (
        [],
        one_call(reference, Tensor((512, 2), "fp32", values=between(1, 2)), Tensor(2, "fp32", values=[0.25, 1.5])),
    )
    assert last_outcome(op, lambda x, fixed: (x.double().log() @ fixed.double()).float()).cause is None
    assert len(calls) > 4


def test_reading_an_exact_value_costs_no_precision():
    def reference(x, width=48):
        assert x.abs().max().item() < 1e4
        return x.float().exp() / math.sqrt(width)

    wrong = last_outcome(one_call(reference, X), lambda x: reference(x, 48.1))
    assert (wrong.cause, wrong.remarks) == (Cause.WRONG_VALUES, ())


def test_a_number_that_python_computes_has_the_precision_of_its_tensor():
    op = one_call(lambda x: x.abs().max().item() / 127, Tensor(64, "fp32"))
    assert last_outcome(op, lambda x: (x.abs().max() / 127).item()).cause is None
    assert last_outcome(op, lambda x: x.abs().max().item() / 128).cause is Cause.WRONG_VALUES


def test_a_scattered_copy_must_be_bit_equal_even_beside_a_computed_output():
    def kernel(base, index, source, flipped=0):
        return assigned(base, index, (source.view(torch.int32) ^ flipped).view(source.dtype)), source.exp()

    op = scatter_table(lambda base, index, source: (assigned(base, index, source), source.exp()))
    assert last_outcome(op, kernel).cause is None
    assert last_outcome(op, lambda *args: kernel(*args, flipped=1)).cause is Cause.WRONG_VALUES


@pytest.mark.parametrize("slots", [4, 512])
def test_an_update_of_a_few_elements_is_not_averaged_with_the_rest(slots):
    def update(pool, x, scale=1.0, dtype=torch.float32):
        pool[1] = (pool[1].to(dtype) * x.to(dtype).sigmoid() + x) * scale

    op = one_call(update, Tensor((slots, 1024), "bf16"), Tensor(1024, "bf16"))
    assert last_outcome(op, lambda *args: update(*args, dtype=torch.bfloat16)).cause is None
    assert last_outcome(op, lambda *args: update(*args, scale=1.01)).cause


def test_angles_that_the_reference_keeps_in_fp32_may_not_be_rounded_but_their_cosines_may():
    def rope(x, angles_in=torch.float32, cosines_in=torch.float32):
        angles = (torch.arange(len(x))[:, None] * 10000 ** (-torch.arange(x.shape[1]) / x.shape[1])).to(angles_in)
        return (x * angles.float().cos().to(cosines_in)).bfloat16()

    op = one_call(rope, X)
    assert last_outcome(op, lambda x: rope(x, cosines_in=torch.bfloat16)).cause is None
    assert last_outcome(op, lambda x: rope(x, angles_in=torch.float16)).cause is Cause.WRONG_VALUES


@pytest.mark.parametrize("rows", [258, 261])
def test_a_rounded_number_in_python_may_bias_every_element(rows):
    kernel = DATA_DEPENDENT[-1][1]
    assert (
        last_outcome(one_call(lambda x: x / (x.norm().item() + 1e-6), Tensor((rows, 64), "bf16")), kernel).cause is None
    )
