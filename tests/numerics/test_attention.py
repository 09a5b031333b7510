"""Attention, forward and backward: however its reference is spelt, and in blocks when it is long."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from kbench.graph import record
from kbench.model.detail import describe
from kbench.model.outcome import Cause
from kbench.numerics import attention, elements
from kbench.numerics.float64 import InFloat64, in_float64
from kbench.spec import Tensor
from tests.support.checks import DEVICES, one_call, outcomes


def scores_of(q, k, diagonal=1):
    scores = q.float() @ grouped(k, q).mT * q.shape[-1] ** -0.5
    return scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(diagonal), -torch.inf)


def grouped(x, q):
    return x.float().repeat_interleave(q.shape[1] // x.shape[1], 1)


def fused(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def by_softmax(q, k, v):
    return (scores_of(q, k).softmax(-1) @ grouped(v, q)).to(q.dtype)


def by_log_sum_exp(q, k, v):
    scores = scores_of(q, k)
    return ((scores - scores.logsumexp(-1, keepdim=True)).exp() @ grouped(v, q)).to(q.dtype)


def by_hand(q, k, v):
    scores = scores_of(q, k)
    weights = (scores - scores.detach().amax(-1, keepdim=True)).exp()
    return (weights / weights.sum(-1, keepdim=True) @ grouped(v, q)).to(q.dtype)


def flash(key_scale=1.0, diagonal=1):
    """The roundings of FlashAttention, whose backward takes its delta from the rounded output."""

    def narrow(x):
        return x.bfloat16().float()

    class Flash(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v):
            out = (narrow(scores_of(q, k).softmax(-1)) @ grouped(v, q)).bfloat16()
            ctx.save_for_backward(q, k, v, out)
            return out

        @staticmethod
        def backward(ctx, incoming):
            q, k, v, out, incoming = (each.float() for each in (*ctx.saved_tensors, incoming))
            weights, delta = scores_of(q, k, diagonal).softmax(-1), (incoming * out).sum(-1, keepdim=True)
            of_scores = narrow(weights * (incoming @ grouped(v, q).mT - delta)) * q.shape[-1] ** -0.5
            per_head = key_scale * of_scores.mT @ q, narrow(weights).mT @ incoming
            of_key, of_value = (each.unflatten(1, (k.shape[1], -1)).sum(2).bfloat16() for each in per_head)
            return (of_scores @ grouped(k, q)).bfloat16(), of_key, of_value

    return Flash.apply


def table(reference, length, std=1, heads=(4, 2, 2)):
    return one_call(reference, *(Tensor((1, n, length, 64), "bf16", scale=std, requires_grad=True) for n in heads))


def verdicts(op, kernel, device="cpu"):
    return [describe(each) if each.cause else "" for each in outcomes(op, kernel, device, timed=False).values()]


@pytest.mark.parametrize("std", [1, 4])
@pytest.mark.parametrize("reference", [fused, by_softmax, by_log_sum_exp, by_hand])
def test_flash_attention_passes_against_any_spelling_and_its_faults_do_not(reference, std):
    op = table(reference, 96, std)
    assert verdicts(op, flash()) == ["", ""]
    assert "the gradient of k" in verdicts(op, flash(key_scale=1.01 + 0.01 * std))[1]


@pytest.fixture
def long(monkeypatch):
    """Makes 128 tokens count as long, and returns the names of the nodes that were sampled."""
    sampled, sample = [], attention.sampled_attention
    monkeypatch.setattr(elements, "LARGE", 2**14)
    monkeypatch.setattr(elements, "WINDOW", 2**13)
    monkeypatch.setattr(attention, "BLOCK_SCORES", {"cpu": 2**13, "cuda": 2**13})
    monkeypatch.setattr(
        "kbench.numerics.rounding.sampled_attention",
        lambda node, *args: sampled.append(node.name) or sample(node, *args),
    )
    return sampled


@pytest.mark.parametrize("device", DEVICES)
def test_long_attention_is_judged_by_groups_of_heads_and_blocks_of_rows(long, device):
    op = table(fused, 128)
    assert verdicts(op, flash(), device) == ["", ""]
    assert {name.endswith("backward") for name in long} == {False, True}
    assert "the gradient of k" in verdicts(op, flash(key_scale=1.02), device)[1]
    *_, wrong = outcomes(op, flash(diagonal=2), device, timed=False).values()
    assert wrong.cause is Cause.WRONG_VALUES


def with_gradients(function, inputs):
    leaves = {name: torch.nn.Parameter(x) for name, x in inputs.items() if name != "incoming"}
    out = function(**leaves)
    gradients = torch.autograd.grad(out, list(leaves.values()), inputs["incoming"])
    return {"out": out.detach(), **dict(zip(leaves, gradients, strict=True))}


BACKENDS = [
    ("cpu", SDPBackend.FLASH_ATTENTION),
    *(
        pytest.param("cuda", each, marks=pytest.mark.gpu)
        for each in (SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION)
    ),
]


@pytest.mark.parametrize(("device", "backend"), BACKENDS)
@pytest.mark.parametrize("block", [2**22, 2**10])
@pytest.mark.parametrize("form", ["plain", "causal", "grouped", "masked", "more keys"])
def test_each_fused_backend_is_replayed_as_the_textbook_formula(device, backend, block, form, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK_SCORES", {device: block})
    draw = partial(torch.randn, generator=torch.Generator().manual_seed(0))
    keys = (2, 2 if form == "grouped" else 4, 72 if form == "more keys" else 40, 64)
    shapes = {"query": (2, 4, 40, 64), "key": keys, "value": keys, "incoming": (2, 4, 40, 64)}
    inputs = {name: draw(shape).to(device, torch.bfloat16) for name, shape in shapes.items()}
    options = {"is_causal": form not in ("plain", "masked"), "enable_gqa": form == "grouped", "scale": 0.2}
    if form == "masked":
        options["attn_mask"] = (draw(2, 1, 40, 40) > -1).to(device)
    run = partial(with_gradients, partial(F.scaled_dot_product_attention, **options))
    try:
        with sdpa_kernel(backend):
            graph = in_float64(record(partial(run, inputs), inputs))
    except RuntimeError as error:
        if "No available kernel" not in str(error):
            raise
        pytest.skip("this backend does not take that form")
    replay = InFloat64(graph)
    with sdpa_kernel(SDPBackend.MATH):
        wanted = run({name: each.double() for name, each in inputs.items()})
    torch.testing.assert_close(replay.run(graph, inputs), wanted)
    assert not replay.has_narrow_steps
