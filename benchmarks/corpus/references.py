"""Plain torch for the operators that several libraries have. Each computes in fp32, or in float64 if given that."""

import torch
import torch.nn.functional as F
from torch import Tensor


def wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def distances(q: Tensor, k: Tensor) -> Tensor:
    """Returns how many tokens each key lies before each query. The last query is level with the last key."""
    queries, keys = q.shape[-2], k.shape[-2]
    return torch.arange(keys - queries, keys, device=q.device)[:, None] - torch.arange(keys, device=q.device)


def scores(q: Tensor, k: Tensor) -> Tensor:
    """Returns the scaled products of (batch, heads, tokens, size) queries with keys, which may have fewer heads."""
    keys = wide(k).repeat_interleave(q.shape[1] // k.shape[1], 1)
    return wide(q) @ keys.mT / float(q.shape[-1] ** 0.5)


def attend(logits: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    """Returns the means of the values, weighted by the softmax of the visible logits."""
    if visible is not None:
        logits = logits.masked_fill(~visible, -torch.inf)
    return (logits.softmax(-1) @ wide(v).repeat_interleave(logits.shape[1] // v.shape[1], 1)).to(v.dtype)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attend(scores(q, k), v)


def causal_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attend(scores(q, k), v, distances(q, k) >= 0)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.layer_norm(x, weight.shape, weight, bias, 1e-5)


def over_rms(x: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
