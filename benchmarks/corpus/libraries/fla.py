"""flash-linear-attention. Its tensors are (batch, tokens, heads, size), and its states (batch, heads, keys, values)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kbench.model.call import with_tensors
from kbench.spec import Call, between

from ..criteria import rms_ratio
from ..entry import Entry, Function, Learnt, published
from ..references import attend, causal_attention, distances, over_rms, scores, wide

Pair = tuple[Tensor, Tensor]


def _scan(step: Callable[..., Pair], state: Tensor, *sequences: Tensor) -> Pair:
    """Returns the outputs and the last state of `output, state = step(state, *token)`, taken token by token."""
    outputs = []
    for token in zip(*(wide(each).unbind(1) for each in sequences), strict=True):
        output, state = step(state, *token)
        outputs.append(output)
    return torch.stack(outputs, 1).to(sequences[0].dtype), state


def _outer(k: Tensor, v: Tensor) -> Tensor:
    return k[..., None] * v[..., None, :]


def _read(state: Tensor, q: Tensor) -> Tensor:
    return (q[..., None] * state).sum(-2)


def _linear_step(state: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Pair:
    state = state + _outer(k, v)
    return _read(state, q) * q.shape[-1] ** -0.5, state


def _delta_step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, beta: Tensor) -> Pair:
    return _linear_step(state, q, k, beta[..., None] * (v - _read(state, k)))


def linear_attention(q: Tensor, k: Tensor, v: Tensor, h0: Tensor) -> Pair:
    return _scan(_linear_step, h0, q, k, v)


def gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor, h0: Tensor) -> Pair:
    return _scan(lambda state, q, k, v, g: _linear_step(state * g.exp()[..., None], q, k, v), h0, q, k, v, g)


def simple_gla(q: Tensor, k: Tensor, v: Tensor, g: Tensor, h0: Tensor) -> Pair:
    return gla(q, k, v, g[..., None], h0)


def retention(q: Tensor, k: Tensor, v: Tensor, h0: Tensor) -> Pair:
    decay = 1 - (-5 - torch.arange(q.shape[2], dtype=h0.dtype, device=q.device)).exp2()[:, None, None]
    return _scan(lambda state, *token: _linear_step(state * decay, *token), h0, q, k, v)


def delta_rule(q: Tensor, k: Tensor, v: Tensor, beta: Tensor, h0: Tensor) -> Pair:
    return _scan(_delta_step, h0, q, k, v, beta)


def gated_delta_rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, h0: Tensor) -> Pair:
    def step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor) -> Pair:
        return _delta_step(state * g.exp()[..., None, None], q, k, v, beta)

    return _scan(step, h0, q, k, v, g, beta)


def rwkv6(q: Tensor, k: Tensor, v: Tensor, w: Tensor, u: Tensor, h0: Tensor) -> Pair:
    bonus = wide(u)[..., None]

    def step(state: Tensor, q: Tensor, k: Tensor, v: Tensor, w: Tensor) -> Pair:
        new = _outer(k, v)
        return _read(state + bonus * new, q) * q.shape[-1] ** -0.5, state * w.exp()[..., None] + new

    return _scan(step, h0, q, k, v, w)


def hgrn(x: Tensor, g: Tensor, h0: Tensor) -> Pair:
    def step(state: Tensor, x: Tensor, g: Tensor) -> Pair:
        state = state * g.exp() + x
        return state, state

    return _scan(step, h0, x, g)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return causal_attention(*(each.transpose(1, 2) for each in (q, k, v))).transpose(1, 2)


def forgetting_attention(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> Tensor:
    q, k, v, total = (each.transpose(1, 2) for each in (q, k, v, wide(g).cumsum(1)))
    return attend(scores(q, k) + (total[..., None] - total[..., None, :]), v, distances(q, k) >= 0).transpose(1, 2)


def l2norm(x: Tensor) -> Tensor:
    return (wide(x) * (wide(x).square().sum(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)


def rms_norm_gated(x: Tensor, g: Tensor, weight: Tensor) -> Tensor:
    return over_rms(x) * weight * F.silu(g)


def _recurrent(path: str, *keywords: str, **options: Any) -> Function:
    """Returns a recurrence of `fla.ops`. Its last arguments go to `keywords`, and the very last is the first state."""
    kernel, names = published(f"fla.ops.{path}", output_final_state=True, **options), (*keywords, "initial_state")
    return lambda *args: kernel(*args[: -len(names)], **dict(zip(names, args[-len(names) :], strict=True)))


def _forward_only(call: Call) -> Call:
    return with_tensors(call, lambda each: replace(each, requires_grad=False))


def _log_gate(x: Tensor) -> Tensor:
    """Turns normal values into the logarithms of gates under which a state outlasts a chunk's edge."""
    return F.logsigmoid(x.float()) / 10


def entries(small: bool) -> dict[str, Entry]:
    batch, tokens, heads, size = (1, 70, 1, 32) if small else (2, 150, 2, 64)
    by_head, by_channel = (batch, tokens, heads), (batch, tokens, heads, size)
    q, k, v = (Learnt(by_channel, "fp16") for _ in range(3))
    unit_q, unit_k = (Learnt(by_channel, "fp16", arrange=lambda x: F.normalize(x.float(), dim=-1)) for _ in range(2))
    g, head_g = Learnt(by_channel, "fp16", arrange=_log_gate), Learnt(by_head, "fp32", arrange=_log_gate)
    beta, h0 = Learnt(by_head, "fp16", arrange=torch.sigmoid), Learnt((batch, heads, size, size), "fp32")
    grouped_q = Learnt((batch, tokens, 2 * heads, size), "fp16")
    forget = Learnt((batch, tokens, 2 * heads), "fp16", values=between(-0.1, -0.01))
    rows = (batch, tokens, 20 if small else 500)
    x, gate = Learnt(rows, "fp32"), Learnt(rows, "fp32")
    gated_delta = _forward_only(Call(unit_q, unit_k, v, head_g, beta, h0))
    return {
        "chunk_gla": Entry(
            _recurrent("gla:chunk_gla"),
            gla,
            Call(q, k, v, g, h0),
            rms_ratio(0.005, out0=0.004),
            "tests/ops/test_gla.py",
        ),
        "chunk_rwkv6": Entry(
            _recurrent("rwkv6:chunk_rwkv6"),
            rwkv6,
            Call(q, k, v, g, Learnt((heads, size), "fp16"), h0),
            rms_ratio(0.005, out0=0.004),
            "tests/ops/test_rwkv6.py",
        ),
        "chunk_delta_rule": Entry(
            _recurrent("delta_rule:chunk_delta_rule"),
            delta_rule,
            Call(unit_q, unit_k, v, beta, h0),
            rms_ratio(0.008, out0=0.006, out1=0.006),
            "tests/ops/test_delta.py",
        ),
        # On an H100 with Triton 3.6, the backwards of the next two refuse to run.
        "chunk_gated_delta_rule": Entry(
            _recurrent("gated_delta_rule:chunk_gated_delta_rule"),
            gated_delta_rule,
            gated_delta,
            rms_ratio(0.005),
            "tests/ops/test_gdn.py",
        ),
        "chunk_simple_gla": Entry(
            _recurrent("simple_gla:chunk_simple_gla"),
            simple_gla,
            _forward_only(Call(q, k, v, head_g, h0)),
            rms_ratio(0.005, out0=0.004),
            "tests/ops/test_simple_gla.py",
        ),
        "chunk_retention": Entry(
            _recurrent("retention:chunk_retention"),
            retention,
            Call(q, k, v, h0),
            rms_ratio(0.005),
            "tests/ops/test_retention.py",
        ),
        "chunk_linear_attn": Entry(
            _recurrent("linear_attn:chunk_linear_attn", normalize=False),
            linear_attention,
            Call(q, k, v, h0),
            rms_ratio(0.001),
            "tests/ops/test_linear_attn.py",
        ),
        "fused_recurrent_gla": Entry(
            _recurrent("gla:fused_recurrent_gla"), gla, Call(q, k, v, g, h0), rms_ratio(0.005), "tests/ops/test_gla.py"
        ),
        "fused_recurrent_simple_gla": Entry(
            _recurrent("simple_gla:fused_recurrent_simple_gla"),
            simple_gla,
            Call(q, k, v, replace(head_g, dtype="fp16"), h0),
            rms_ratio(0.005),
            "tests/ops/test_simple_gla.py",
        ),
        "fused_recurrent_gated_delta_rule": Entry(  # it has no backward
            _recurrent("gated_delta_rule:fused_recurrent_gated_delta_rule", "beta"),
            gated_delta_rule,
            gated_delta,
            rms_ratio(0.002),
            "tests/ops/test_gdn.py",
        ),
        "fused_recurrent_hgrn": Entry(
            _recurrent("hgrn:fused_recurrent_hgrn"),
            hgrn,
            Call(x, replace(gate, arrange=_log_gate), Learnt((batch, rows[-1]), "fp32")),
            rms_ratio(0.005),
            "tests/ops/test_hgrn.py",
        ),
        "parallel_attn": Entry(
            published("fla.ops.attn:parallel_attn"),
            attention,
            Call(grouped_q, k, v),
            rms_ratio(0.005),
            "tests/ops/test_attn.py",
        ),
        "parallel_forgetting_attn": Entry(
            published("fla.ops.forgetting_attn:parallel_forgetting_attn"),
            forgetting_attention,
            Call(grouped_q, k, v, forget),
            rms_ratio(0.005),
            "tests/ops/test_forgetting_attn.py",
        ),
        "l2norm": Entry(
            published("fla.modules.l2norm:l2norm"),
            l2norm,
            Call(Learnt(rows, "bf16")),
            rms_ratio(0.005),
            "tests/modules/test_l2norm.py",
        ),
        "rms_norm_gated": Entry(
            published("fla.modules.fused_norm_gate:rms_norm_gated", bias=None),
            rms_norm_gated,
            Call(x, gate, Learnt(rows[-1:], "fp32")),
            rms_ratio(0.001),
            "tests/modules/test_layernorm_gated.py",
        ),
    }
