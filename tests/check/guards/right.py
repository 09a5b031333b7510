"""Kernels that differ from torch in legitimate ways."""

import math
from functools import partial, reduce

import torch

from . import device_code, tables

RIGHT = {}


def right(op, needs=None):
    def register(kernel, name=None):
        globals()[name or kernel.__name__] = kernel
        RIGHT[name or kernel.__name__] = op, None, needs
        return kernel

    return register


right("sub")(partial(device_code.subtract), "triton_sub")
right("sub")(partial(device_code.subtract_scalar, dtypes=[torch.bfloat16, torch.float32]), "triton_autotuned_scalar")
right("softmax")(partial(device_code.softmax), "triton_softmax")
right("row_sum")(partial(device_code.row_sum), "triton_atomic_sum")
right("matmul")(partial(device_code.matmul), "triton_matmul")


def floats_only(a, b):
    if not all(torch.is_tensor(x) and x.is_floating_point() and x.dim() for x in (a, b)) or a.dtype != b.dtype:
        raise NotImplementedError


@right("sub")
def unfused_multiply(a, b, *, alpha=1):
    floats_only(a, b)
    return a - alpha * b


@right("sub")
def computes_in_fp32(a, b, *, alpha=1):
    dtype = torch.result_type(a, b)
    if dtype not in (torch.float16, torch.bfloat16):
        raise NotImplementedError
    return torch.sub(*(x.float() if torch.is_tensor(x) else x for x in (a, b)), alpha=alpha).to(dtype)


@right("sub")
def column_major_result(a, b, *, alpha=1):
    result = torch.sub(a, b, alpha=alpha)
    return result.mT.contiguous().mT if result.dim() > 1 else result


@right("sub")
def grows_its_own_output(a, b):
    floats_only(a, b)
    return a.new_empty(1).resize_(torch.broadcast_shapes(a.shape, b.shape)).copy_(a - b)


@right("sub", "cuda")
def forks_and_joins(a, b):
    current, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(current)
    with torch.cuda.stream(side):
        result = torch.sub(a, b)
    current.wait_stream(side)
    return result


@right("sub", "cuda")
def synchronises(a, b):
    result = torch.sub(a, b)
    torch.cuda.current_stream().synchronize()
    return result


@right("searchsorted")
def counts_instead_of_searching(sequence, values):
    if not (torch.is_tensor(values) and sequence.dim() == 1 and sequence.dtype == values.dtype):
        raise NotImplementedError
    if sequence.numel() * values.numel() > 2**26 or sequence.isnan().any():
        raise NotImplementedError  # among NaNs, torch's answer depends on the order of its probes
    return (~(sequence >= values[..., None])).sum(-1)


@right("relu")
def leaves_negative_zeros(x):
    return (x * (x > 0)).mT


@right("sub")
def returns_a_view_of_out(a, b, *, out):
    return torch.sub(a, b, out=out)[:]


@right("row_sum")
def sums_backwards_one_by_one(x):
    return torch.from_numpy(x.float().flip(-1).cpu().numpy().cumsum(-1)[:, -1].copy()).to(x)


@right("softmax")
def online_softmax(x):
    top, total = torch.full_like(x[:, :1], -math.inf, dtype=torch.float32), 0
    for block in x.float().split(512, -1):
        top, old = top.maximum(block.amax(-1, keepdim=True)), top
        total = total * (old - top).exp() + (block - top).exp().sum(-1, keepdim=True)
    return (torch.exp2((x.float() - top) * math.log2(math.e)) / total).to(x.dtype)


@right("softmax")
def softmax_in_its_own_dtype(x):
    weights = (x - x.amax(-1, keepdim=True)).exp()
    return weights / weights.sum(-1, keepdim=True)


@right("matmul")
def accumulates_in_fp32(a, b):
    wide = torch.promote_types(a.dtype, torch.float32)
    return reduce(torch.add, map(torch.matmul, a.to(wide).split(64, 1), b.to(wide).split(64))).to(a.dtype)


@right("matmul")
def splits_k_in_two(a, b):
    return reduce(torch.add, map(torch.matmul, a.chunk(2, 1), b.chunk(2)))


@right("rms_norm")
def divides_in_its_own_dtype(x):
    return x / (x.float().square().mean(-1, keepdim=True) + 1e-6).sqrt().to(x.dtype)


@right("gelu")
def gelu_by_its_formula(x):
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    return (0.5 * wide * (2 - torch.erfc(wide / math.sqrt(2)))).to(x.dtype)


@right("attention")
def rounds_its_probabilities(q, k, v):
    weights = ((q * q.shape[-1] ** -0.5).float() @ k.float().mT).softmax(-1)
    return (weights.to(q.dtype).float() @ v.float()).to(q.dtype)


@right("moments")
def packs_two_outputs_in_one_buffer(x):
    mean = x.float().mean(-1)
    both = torch.stack([mean, (x.float() - mean[:, None]).square().mean(-1)], -1).to(x.dtype)
    return {**tables.moments(x), "mean": both[:, 0], "variance": both[:, 1]}


@right("sgd")
def fused_step(weights, gradients, momentum, *, rate):
    velocity = 0.9 * momentum.double() + gradients
    momentum.copy_(velocity)
    return weights.copy_(weights - rate * velocity)
