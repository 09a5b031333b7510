"""Operators with inexact results, several outputs and mutated arguments, written as a user would."""

import torch
import torch.nn.functional as F

from kbench.spec import FLOATS, Call, Op, Tensor, sweep

HALVES_AND_FP32 = ["fp16", "bf16", "fp32"]
ROWS = [
    sweep("rows", shape=[(1, 5), (8, 64), (9, 65), (2, 3000)], dtype=HALVES_AND_FP32),
    sweep("hard", shape=[(9, 65)], dtype=HALVES_AND_FP32, values=["large", "small", "negative"]),
]


def rms_norm(x):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def moments(x):
    variance, mean = torch.var_mean(x, -1, correction=0)
    return {"mean": mean, "variance": variance, "argmax": x.argmax(-1)}


def sgd(weights, gradients, momentum, *, rate):
    momentum.mul_(0.9).add_(gradients)
    weights.sub_(momentum, alpha=rate)


def attention(q, k, v):
    return torch.softmax(q.float() @ k.float().mT / q.shape[-1] ** 0.5, -1).matmul(v.float()).to(q.dtype)


def product(m, k, n, dtype):
    return Call(Tensor((m, k), dtype), Tensor((k, n), dtype))


def three(shape, dtype, **options):
    return Call(*(Tensor(shape, dtype) for _ in range(3)), **options)


SOFTMAX = Op(reference=lambda x: torch.softmax(x, -1), sweeps=ROWS)
RMS_NORM = Op(reference=rms_norm, sweeps=ROWS)
MOMENTS = Op(reference=moments, sweeps=ROWS)
ROW_SUM = Op(reference=lambda x: x.sum(-1), sweeps=ROWS)
ADD = Op(reference=lambda a, b, c: a + b, sweeps=[sweep("any", shape=[(1025,)], dtype=FLOATS, call=three)])
RELU = Op(reference=lambda x: x.relu().mT, sweeps=ROWS)
GELU = Op(reference=F.gelu, sweeps=[sweep("any", shape=[(), (5,), (20000,)], dtype=FLOATS)])
MATMUL = Op(
    reference=torch.matmul,
    flops=lambda a, b: 2 * a.numel() * b.shape[1],
    sweeps=[sweep("product", m=[1, 32], k=[64, 1024], n=[32], dtype=FLOATS, call=product)],
)
ATTENTION = Op(reference=attention, sweeps=[sweep("heads", shape=[(2, 100, 32)], dtype=HALVES_AND_FP32, call=three)])
SGD = Op(reference=sgd, sweeps=[sweep("step", shape=[(1025,)], dtype=FLOATS, rate=[0.01], call=three)])


def weighted_rms_norm(x, weight):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


def with_weight(shape, dtype):
    return Call(Tensor(shape, dtype, requires_grad=True), Tensor(shape[-1:], dtype, requires_grad=True))


def to_int8(x):
    return (x.float() / (x.float().abs().amax(-1, keepdim=True) / 127)).round().to(torch.int8)


def is_dropout(got, expected, x):
    assert ((got == 0) | (got == 2 * x)).all(), "an element is neither dropped nor doubled"


SMALL = {"shape": [(9, 65)], "dtype": ["fp32"]}
TRAINED = Op(reference=weighted_rms_norm, sweeps=[sweep("rows", **SMALL, call=with_weight)])
IN_PLACE = Op(reference=lambda x: x.sin() * 2, may_overwrite=True, sweeps=[sweep("rows", **SMALL, requires_grad=True)])
MODULE = Op(reference=torch.nn.LayerNorm(65), sweeps=[sweep("rows", **SMALL, requires_grad=True)])
INT8 = Op(reference=to_int8, sweeps=[sweep("rows", **SMALL)])
FP8 = Op(reference=lambda x: (x * 3.3).to(torch.float8_e4m3fn), sweeps=[sweep("rows", **SMALL)])
TOP = Op(reference=lambda x: x.topk(3).indices, sweeps=[sweep("rows", **SMALL, values="duplicates")])
DROPOUT = Op(reference=lambda x: F.dropout(x), judge=is_dropout, sweeps=[sweep("rows", **SMALL)])
ROTATE = Op(reference=lambda x: x * x.roll(1), sweeps=[sweep("rows", shape=[(9, 65)], dtype="complex64")])
