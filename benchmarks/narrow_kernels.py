"""Right and wrong ways to compute in 16 bits, in plain torch. `python -m benchmarks.allowances` judges them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from kbench import spec

Kernel = Callable[..., Tensor]
Shape = tuple[int, int]


class Family(NamedTuple):
    """One operator in 16 bits: its reference, kernels that must pass, and kernels that must fail."""

    reference: Kernel
    right: Mapping[str, Kernel]
    wrong: Mapping[str, Kernel]
    wrong_at: Sequence[Shape]  # where each wrong kernel must be caught, on normal values
    call: Callable[[Shape, str, str], spec.Call]


def tensors(number: int) -> Callable[[Shape, str, str], spec.Call]:
    return lambda shape, dtype, values: spec.Call(*(spec.Tensor(shape, dtype, values=values) for _ in range(number)))


def labelled(shape: Shape, dtype: str, values: str) -> spec.Call:
    labels = spec.Tensor(shape[:1], "int64", arrange=lambda x: x % shape[1])
    return spec.Call(spec.Tensor(shape, dtype, values=values), labels)


def in_fp32(function: Kernel, scale: float = 1, cast: Callable[[Tensor, torch.dtype], Tensor] = Tensor.to) -> Kernel:
    """Returns a kernel that runs `function` on fp32 copies of its arguments, with one cast at the end."""
    return lambda *args: cast(
        scale * function(*(x.float() if x.is_floating_point() else x for x in args)), args[0].dtype
    )


def chop(x: Tensor, dtype: torch.dtype) -> Tensor:
    nearest = x.to(dtype)
    return (nearest.view(torch.int16) - (nearest.abs() > x.abs()).short()).view(dtype)


def round_down(x: Tensor, dtype: torch.dtype) -> Tensor:
    nearest = x.to(dtype)
    return (nearest.view(torch.int16) - ((nearest > x) * x.sign()).short()).view(dtype)


def leaning(function: Kernel) -> dict[str, Kernel]:
    def by_a_quarter_bit(*args: Tensor) -> Tensor:
        return in_fp32(function, 1 + torch.finfo(args[0].dtype).eps / 4)(*args)

    casts = {"chops": chop, "rounds down": round_down}
    return {"scale off": by_a_quarter_bit, **{name: in_fp32(function, cast=cast) for name, cast in casts.items()}}


def running_sum(terms: Tensor, dtype: torch.dtype, steps: int) -> Tensor:
    return reduce(torch.add, (block.sum(0).to(dtype) for block in terms.chunk(steps)))


def partial_sums(terms: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.stack([block.sum(0).to(dtype) for block in terms.chunk(32)]).float().sum(0).to(dtype)


def stepwise_product(a: Tensor, b: Tensor, steps: int) -> Tensor:
    return reduce(torch.add, (x @ y.T for x, y in zip(a.chunk(steps, 1), b.chunk(steps, 1), strict=True)))


def rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)


def rounded_rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6).to(x.dtype)


def layer_norm(x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:])


def rounded_layer_norm(x: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x.float(), -1, correction=0, keepdim=True)
    return (x.float() - mean).to(x.dtype) * torch.rsqrt(variance + 1e-5).to(x.dtype)


def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


def stepwise_softmax(x: Tensor) -> Tensor:
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights * weights.float().sum(-1, keepdim=True).reciprocal().to(x.dtype)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return (q @ k.T / math.sqrt(q.shape[1])).softmax(-1) @ v


def flash_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scores = q.float() @ k.float().T / math.sqrt(q.shape[1])
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (weights.to(q.dtype).float() @ v.float() / weights.sum(-1, keepdim=True)).to(q.dtype)


def swiglu(a: Tensor, b: Tensor) -> Tensor:
    return F.silu(a) * b


def product(a: Tensor, b: Tensor) -> Tensor:
    return a @ b.T


def weight_gradient(dy: Tensor, x: Tensor) -> Tensor:
    return (dy * x).sum(0)


def three_percent_off(loss: Kernel) -> dict[str, Kernel]:
    """Returns wrong versions of a loss: 3% off in bf16, and off by as many ULPs in fp16."""

    def off(sign: int) -> Kernel:
        return lambda *args: in_fp32(loss, 1 + sign * 0.03 * 128 * torch.finfo(args[0].dtype).eps)(*args)

    return {"too large": off(1), "too small": off(-1)}


WIDE = [(8, 1024), (64, 256), (256, 192)]
TALL = [(256, 192), (1024, 64)]
FAMILIES = {
    "silu": Family(
        F.silu,
        {"in fp32": in_fp32(F.silu), "in steps": lambda x: x * x.sigmoid()},
        leaning(F.silu), [(1, 512), *WIDE], tensors(1),
    ),
    "sigmoid": Family(
        torch.sigmoid,
        {"in steps": lambda x: 1 / (1 + (-x).float().exp().clamp(max=6e4).to(x.dtype))},
        leaning(torch.sigmoid), WIDE, tensors(1),
    ),
    "scale": Family(
        lambda x: x * 0.1,
        {"rounds its constant": lambda x: x * x.new_tensor(0.1)},
        {"chops": in_fp32(lambda x: x * 0.1, cast=chop)}, WIDE, tensors(1),
    ),
    "swiglu": Family(
        in_fp32(swiglu),
        {"in steps": swiglu, "in more steps": lambda a, b: a * a.sigmoid() * b},
        leaning(swiglu), WIDE, tensors(2),
    ),
    "softmax": Family(
        softmax,
        {"in fp32": in_fp32(softmax), "in steps": stepwise_softmax},
        leaning(softmax), WIDE, tensors(1),
    ),
    "rms_norm": Family(
        in_fp32(rms_norm),
        {"rounds its norm": rounded_rms_norm},
        leaning(rms_norm), WIDE, tensors(1),
    ),
    "layer_norm": Family(
        layer_norm,
        {"in fp32": in_fp32(layer_norm), "rounds its norm": rounded_layer_norm},
        leaning(layer_norm), WIDE[1:], tensors(1),
    ),
    "attention": Family(
        in_fp32(attention),
        {"rounds its weights": flash_attention},
        {"chops": in_fp32(attention, cast=chop)}, WIDE[1:], tensors(3),
    ),
    "matmul": Family(
        product,
        {"in fp32": in_fp32(product), "split in two": lambda a, b: stepwise_product(a, b, 2)},
        {**leaning(product), "16 narrow steps": lambda a, b: stepwise_product(a, b, 16)}, WIDE[1:], tensors(2),
    ),
    "weight gradient": Family(
        in_fp32(weight_gradient),
        {"rounds its terms": weight_gradient, "rounds its parts": lambda a, b: partial_sums(a.float() * b, a.dtype)},
        {"32 narrow steps": lambda a, b: running_sum(a.float() * b, a.dtype, 32)}, TALL, tensors(2),
    ),
    "sum by blocks": Family(
        lambda x: running_sum(x.float(), torch.float32, 32).to(x.dtype),
        {"at once": lambda x: x.sum(0)},
        {"32 narrow steps": lambda x: running_sum(x.float(), x.dtype, 32)}, TALL, tensors(1),
    ),
    "column sum": Family(
        lambda x: x.sum(0),
        {"rounds its parts": lambda x: partial_sums(x.float(), x.dtype)},
        {"32 narrow steps": lambda x: running_sum(x.float(), x.dtype, 32)}, TALL, tensors(1),
    ),
    "dot product": Family(
        in_fp32(lambda a, b: (a * b).mean()),
        {"rounds its terms": lambda a, b: (a * b).float().mean().to(a.dtype)},
        {}, [], tensors(2),
    ),
    "cross entropy": Family(
        F.cross_entropy,
        {"in fp32": in_fp32(F.cross_entropy)},
        three_percent_off(F.cross_entropy), WIDE, labelled,
    ),
    "squared error": Family(
        F.mse_loss,
        {"in fp32": in_fp32(F.mse_loss), "in steps": lambda a, b: (a - b).float().square().mean().to(a.dtype)},
        three_percent_off(F.mse_loss), WIDE, tensors(2),
    ),
}  # fmt: skip
