"""A table for liger-kernel as it is published, at the sizes of Llama 3 8B. kbench does not depend on it.

pip install liger-kernel
kbench run --cases examples/liger_cases.py
"""

from functools import partial

import torch
import torch.nn.functional as F
from liger_kernel.transformers import LigerLayerNorm, LigerRMSNorm, liger_rotary_pos_emb
from liger_kernel.transformers.functional import liger_cross_entropy, liger_fused_linear_cross_entropy, liger_swiglu

from kbench.spec import Call, Op, Tensor, between, sweep

HIDDEN, INTERMEDIATE, VOCABULARY, HEADS, KV_HEADS, HEAD = 4096, 14336, 128256, 32, 8, 128

Learnt = partial(Tensor, requires_grad=True)


def llama(call):
    suite = {"cuda": "default", "cpu": "full"}
    return [sweep("llama", tokens=[33, 4096], dtype=["bf16", "fp32"], call=call, suite=suite)]


def hidden_states(tokens, dtype):
    return Call(Learnt((tokens, HIDDEN), dtype))


RMS_NORM = Op(
    reference=torch.nn.RMSNorm(HIDDEN, eps=1e-5),
    impls={"liger": LigerRMSNorm(HIDDEN, eps=1e-5)},
    may_overwrite=["grad"],
    sweeps=llama(hidden_states),
)

LAYER_NORM = Op(
    reference=torch.nn.LayerNorm(HIDDEN, eps=1e-5),
    impls={"liger": LigerLayerNorm(HIDDEN, eps=1e-5, bias=True)},
    sweeps=llama(hidden_states),
)


def rope(q, k, cos, sin):
    def rotate(x):
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return rotate(q), rotate(k)


def heads_and_angles(tokens, dtype):
    q, k = (Learnt((1, tokens, n, HEAD), dtype).view(lambda x: x.transpose(1, 2)) for n in (HEADS, KV_HEADS))
    angles = Tensor((1, tokens, HEAD // 2), dtype, values=between(-3, 3))
    cos, sin = (angles.view(lambda x, f=f: f(x).repeat(1, 1, 2)) for f in (torch.cos, torch.sin))
    return Call(q, k, cos, sin)


ROPE = Op(rope, impls={"liger": liger_rotary_pos_emb}, may_overwrite=["q", "k", "grad"], sweeps=llama(heads_and_angles))

SWIGLU = Op(
    reference=lambda gate, up: F.silu(gate) * up,
    impls={"liger": liger_swiglu},
    may_overwrite=["gate", "up"],
    sweeps=llama(lambda tokens, dtype: Call(*(Learnt((tokens, INTERMEDIATE), dtype) for _ in range(2)))),
)


def targets(tokens):
    return Tensor((tokens,), "int64", values=between(0, VOCABULARY))


CROSS_ENTROPY = Op(
    reference=lambda logits, target: F.cross_entropy(logits.float(), target).to(logits.dtype),
    impls={"liger": liger_cross_entropy},
    may_overwrite=["logits"],
    sweeps=llama(lambda tokens, dtype: Call(Learnt((tokens, VOCABULARY), dtype), targets(tokens))),
)


def output_layer(tokens, dtype):
    return Call(Learnt((tokens, HIDDEN), dtype), Learnt((VOCABULARY, HIDDEN), dtype, scale=0.02), targets(tokens))


FUSED_LINEAR_CROSS_ENTROPY = Op(
    reference=lambda x, weight, target: F.cross_entropy(F.linear(x, weight).float(), target),
    impls={"liger": partial(liger_fused_linear_cross_entropy, accum_dtype=torch.float32)},
    sweeps=llama(output_layer),
)
