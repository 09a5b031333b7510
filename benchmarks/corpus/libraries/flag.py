"""FlagAttention."""

import torch
from torch import Tensor

from kbench import spec
from kbench.spec import Call, between

from ..criteria import allclose, largest, times_baseline
from ..entry import Entry, Learnt, published
from ..references import attend, attention, causal_attention, distances, scores

FAR = 40  # from this distance on, piecewise attention uses its second queries and keys
PAGE, HEAD = 16, 64


def piecewise(q1: Tensor, k1: Tensor, q2: Tensor, k2: Tensor, v: Tensor) -> Tensor:
    distance = distances(q1, k1)
    return attend(torch.where(distance >= FAR, scores(q2, k2), scores(q1, k1)), v, distance >= 0)


def paged(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, pages: Tensor) -> Tensor:
    k, v = (cache[pages].transpose(1, 2).flatten(2, 3) for cache in (k, v))
    visible = torch.arange(k.shape[2], device=q.device) < lengths[:, None, None, None]
    return attend(scores(q[:, :, None], k), v, visible)[:, :, 0]


def entries(small: bool) -> dict[str, Entry]:
    # With fewer blocks of queries than 80% of an H100's multiprocessors, flash_attention would split the keys.
    batch, heads, tokens, context = (1, 2, 30, 150) if small else (2, 8, 250, 1000)
    q = Learnt((batch, heads, tokens, HEAD), "bf16")
    k, v = (Learnt((batch, heads // 2, tokens, HEAD), "bf16") for _ in range(2))
    latest = spec.Tensor((batch, heads, 1, HEAD), "bf16")
    cached = [spec.Tensor((batch, heads // 2, context, HEAD), "bf16") for _ in range(2)]
    values, pages = between(-(HEAD**-0.5), HEAD**-0.5), context // PAGE
    twice_torch = times_baseline(largest, 2, 1e-5)
    return {
        "flash": Entry(
            published("flag_attn:flash_attention", causal=True),
            causal_attention,
            Call(q, k, v),
            twice_torch,
            "tests/flag_attn/test_flash_attention.py",
            baseline=published("flag_attn.testing:flash_attention", causal=True),
        ),
        "split_kv": Entry(
            published("flag_attn:flash_attention"),
            attention,
            Call(latest, *cached),
            twice_torch,
            "tests/flag_attn/test_flash_attention.py",
            baseline=published("flag_attn.testing:flash_attention", causal=False),
        ),
        "piecewise": Entry(
            published("flag_attn:piecewise_attention", FAR, causal=True),
            piecewise,
            Call(*(Learnt((batch, heads // 2, tokens + FAR, HEAD), "bf16") for _ in range(5))),
            twice_torch,
            "tests/flag_attn/test_piecewise_attention.py",
            baseline=published("flag_attn.testing:piecewise_attention", FAR, causal=True),
        ),
        "paged": Entry(
            published("flag_attn:paged_attention", HEAD**-0.5, pages * PAGE),
            paged,
            Call(
                spec.Tensor((3, 16, HEAD), "fp16", values=values),
                *(spec.Tensor((2 * pages, 2, PAGE, HEAD), "fp16", values=values) for _ in range(2)),
                spec.Tensor((3,), "int32", values=between(1, pages * PAGE)),
                spec.Tensor((3, pages), "int64", values=between(0, 2 * pages)),
            ),
            allclose(2e-3, 1e-5),
            "tests/flag_attn/test_paged_attention.py",
        ),
    }
