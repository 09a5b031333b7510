"""Attention and a recurrence at the sizes of real models. `python -m benchmarks.production` times their verdicts."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from kbench.spec import Call, Op, Tensor, sweep


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def flash(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, key_gradient_scale: float = 1) -> torch.Tensor:
    if k.requires_grad and key_gradient_scale != 1:
        k = k.view_as(k)
        k.register_hook(lambda gradient: gradient * key_gradient_scale)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return attention(q, k, v)


def llama_3_8b(tokens: int) -> Call:
    return Call(*(Tensor((1, heads, tokens, 128), "bf16", requires_grad=True) for heads in (32, 8, 8)))


ATTENTION = Op(
    attention,
    impls={"flash": flash, "wrong": partial(flash, key_gradient_scale=1.02)},
    sweeps=[sweep("llama", tokens=[4096, 8192, 32768], call=llama_3_8b)],
)


def by_tokens(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, gate: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Gated linear attention on [batch, tokens, heads, channels]. Returns the output and the final state."""
    state, rows = q.new_zeros(len(q), *q.shape[2:], v.shape[-1], dtype=torch.float32), []
    inputs = q.float() * q.shape[-1] ** -0.5, k.float(), v.float(), gate.float().exp()
    for q_t, k_t, v_t, decay in zip(*(each.unsqueeze(-1).unbind(1) for each in inputs), strict=True):
        state = state * decay + k_t * v_t.mT
        rows.append((q_t * state).sum(-2))
    return torch.stack(rows, 1).to(q.dtype), state


def by_chunks(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, gate: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The same in chunks of 64 tokens, with bf16 operands and fp32 sums as on tensor cores."""

    def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return left.bfloat16().float() @ right.bfloat16().float()

    state, rows = q.new_zeros(len(q), *q.shape[2:], v.shape[-1], dtype=torch.float32), []
    for q_c, k_c, v_c, gate_c in zip(*(x.float().transpose(1, 2).split(64, 2) for x in (q, k, v, gate)), strict=True):
        decay = gate_c.cumsum(2).exp()
        q_c = q_c * decay * q.shape[-1] ** -0.5
        rows.append(product(product(q_c, (k_c / decay).mT).tril(), v_c) + product(q_c, state))
        state = state * decay[:, :, -1:].mT + product((k_c * decay[:, :, -1:] / decay).mT, v_c)
    return torch.cat(rows, 2).transpose(1, 2).to(q.dtype), state


def fla(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, gate: torch.Tensor) -> Any:
    from fla.ops.gla import chunk_gla

    return chunk_gla(q, k, v, gate, output_final_state=True)


def gated(tokens: int, heads: int, channels: int) -> Call:
    spec = partial(Tensor, (1, tokens, heads, channels), "bf16", requires_grad=True)
    return Call(spec(), spec(), spec(), spec(arrange=lambda x: F.logsigmoid(x) / 16))


GLA = Op(
    by_tokens,
    impls={"chunks": by_chunks, "fla": fla},
    sweeps=[
        sweep("small", tokens=[256], heads=[1], channels=[32], call=gated),
        sweep("long", tokens=[4096], heads=[4], channels=[128], call=gated),
    ],
)
