"""liger-kernel. Like those of its tests, the references round where Hugging Face's models do."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from kbench import spec
from kbench.spec import Call, between

from ..criteria import Criterion, allclose
from ..entry import Entry, Function, Learnt, published
from ..references import layer_norm, over_rms, softmax, wide

GROUPS, CHANNELS = 3, 12


def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    return weight * over_rms(wide(x)).to(x.dtype)


def fused_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return rms_norm(total, weight), total


def group_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.group_norm(x, GROUPS, weight, bias, 1e-6)


def poly_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return weight[0] * over_rms(x**3) + weight[1] * over_rms(x**2) + weight[2] * over_rms(x) + bias


def dyt(x: Tensor, alpha: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    return gamma * torch.tanh(alpha * x) + beta


def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    def rotate(x: Tensor) -> Tensor:
        first, second = x.chunk(2, -1)
        return x * cos[:, None] + torch.cat([-second, first], -1) * sin[:, None]

    return rotate(q), rotate(k)


def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


def geglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.gelu(gate, approximate="tanh") * up


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits, target)


def linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(wide(F.linear(x, weight)), target)


def kl_div(log_q: Tensor, p: Tensor) -> Tensor:
    return F.kl_div(log_q, p, reduction="batchmean")


def jsd(log_q: Tensor, log_p: Tensor) -> Tensor:
    both = wide(log_q), wide(log_p)
    log_mean = torch.logaddexp(*both) - math.log(2)
    first, second = ((each.exp() * (each - log_mean)).sum() for each in both)
    return ((first + second) / (2 * len(log_q))).to(log_q.dtype)


def _entry(
    name: str, kernel: Function, reference: Function, call: Call, criterion: Criterion, *may_overwrite: str
) -> tuple[str, Entry]:
    return name, Entry(kernel, reference, call, criterion, f"test/transformers/test_{name}.py", may_overwrite)


def _function(name: str, *args: object) -> Function:
    return published(f"liger_kernel.ops:Liger{name}Function.apply", *args)


def entries(small: bool) -> dict[str, Entry]:
    tokens, hidden, vocabulary = (9, 72, 300) if small else (300, 1000, 5000)
    x, other = (Learnt((tokens, hidden), "bf16") for _ in range(2))
    weight, bias = (Learnt((hidden,), "bf16") for _ in range(2))
    q, k = (Learnt((2, tokens, heads, 64), "bf16").view(lambda x: x.transpose(1, 2)) for heads in (6, 2))
    angles = spec.Tensor((1, tokens, 32), "bf16", values=between(-3, 3))
    cos, sin = angles.view(lambda x: x.cos().repeat(1, 1, 2)), angles.view(lambda x: x.sin().repeat(1, 1, 2))
    classes, target = (tokens, vocabulary), spec.Tensor((tokens,), "int64", values=between(0, vocabulary))

    def log_softmax(x: Tensor) -> Tensor:
        return x.float().log_softmax(-1)

    log_q, log_p = Learnt(classes, "bf16", arrange=log_softmax), spec.Tensor(classes, "bf16", arrange=log_softmax)
    listed = [
        _entry("rms_norm", _function("RMSNorm", 1e-6), rms_norm, Call(x, weight), allclose(0.2, 0.02), "grad"),
        _entry("layer_norm", _function("LayerNorm", 1e-5), layer_norm, Call(x, weight, bias), allclose(0.02, 0.02)),
        _entry(
            "group_norm",
            _function("GroupNorm", CHANNELS, GROUPS, 1e-6),
            group_norm,
            Call(Learnt((3, CHANNELS, hidden), "fp32"), Learnt((CHANNELS,), "fp32"), Learnt((CHANNELS,), "fp32")),
            allclose(1e-4, 1e-4),
        ),
        _entry(
            "poly_norm",
            _function("PolyNorm", 1e-6, True),
            poly_norm,
            Call(x, Learnt((3,), "bf16", values=between(0.2, 0.5)), Learnt((), "bf16")),
            allclose(0.6, 0.05),
            "grad",
        ),
        _entry(
            "fused_add_rms_norm",
            _function("FusedAddRMSNorm", 1e-6),
            fused_add_rms_norm,
            Call(x, other, weight),
            allclose(0.2, 0.02),
        ),
        _entry(
            "dyt",
            _function("DyT"),
            dyt,
            Call(*(Learnt(shape, "fp32") for shape in [(tokens, hidden), (1,), (hidden,), (hidden,)])),
            allclose(1e-5, 1e-5, alpha=(1e-5, 1e-3)),
        ),
        _entry("rope", _function("Rope"), rope, Call(q, k, cos, sin), allclose(0.1, 1e-5), "q", "k", "grad"),
        _entry("swiglu", _function("SiLUMul"), swiglu, Call(x, other), allclose(1e4, 0.01), "gate", "up"),
        _entry("geglu", _function("GELUMul"), geglu, Call(x, other), allclose(0.01, 0.01), "gate", "up"),
        _entry("softmax", _function("Softmax"), softmax, Call(x), allclose(0.05, 0.05)),
        _entry(
            "cross_entropy",
            published("liger_kernel.transformers.functional:liger_cross_entropy"),
            cross_entropy,
            Call(Learnt(classes, "bf16"), target),
            allclose(1e-8, 0.05),
            "logits",
        ),
        _entry(
            "fused_linear_cross_entropy",
            published(
                "liger_kernel.transformers.functional:liger_fused_linear_cross_entropy", accum_dtype=torch.float32
            ),
            linear_cross_entropy,
            Call(x, Learnt((vocabulary, hidden), "bf16", scale=hidden**-0.5), target),
            allclose(5e-3, 0.05),
        ),
        _entry(
            "kl_div",
            _function("KLDivLoss"),
            kl_div,
            Call(Learnt(classes, "fp32", arrange=log_softmax), spec.Tensor(classes, "fp32", arrange=softmax)),
            allclose(1e-8, 1e-6),
        ),
        _entry("jsd", _function("JSD"), jsd, Call(log_q, log_p), allclose(1e-7, 0.05)),
    ]
    return dict(listed)
