"""Triton kernels that are right, unless BUG names a slip."""

import torch
import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def _subtract(out, a, b, length, BUG: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = index <= length if BUG == "off by one" else index < length
    x, y = tl.load(a + index, index < length), tl.load(b + index, index < length)
    if BUG == "through fp32":
        x, y = x.to(tl.float32), y.to(tl.float32)
    if BUG == "no store mask":
        tl.store(out + index, x - y)
    else:
        tl.store(out + index, x - y, inside)
    if BUG == "scratch in the input":
        tl.store(b + index, -y, inside)


def subtract(a, b, bug=""):
    if not (torch.is_tensor(a) and torch.is_tensor(b) and a.shape == b.shape and a.dtype == b.dtype):
        raise NotImplementedError
    if bug != "no strides":
        a, b = a.contiguous(), b.contiguous()
    out = torch.empty(a.shape, dtype=a.dtype, device=a.device)
    programs = a.numel() // BLOCK if bug == "no tail" else triton.cdiv(a.numel(), BLOCK)
    _subtract[(programs,)](out, a, b, a.numel(), bug, BLOCK)
    return out


@triton.autotune([triton.Config({"BLOCK": block}) for block in (512, 2048)], key=[])
@triton.jit
def _subtract_scalar(out, a, scalar, length, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < length and index >= 0
    tl.store(out + index, tl.load(a + index, inside) - scalar, inside)


def subtract_scalar(a, b, dtypes):
    """A float argument is fp32 in a compiled kernel, which is too little for fp64 alone."""
    if not (torch.is_tensor(a) and a.dtype in dtypes and type(b) is float and abs(b) < 10):
        raise NotImplementedError
    out = torch.empty_like(a := a.contiguous())
    _subtract_scalar[lambda meta: (triton.cdiv(a.numel(), meta["BLOCK"]),)](out, a, b, a.numel())
    return out


@triton.jit
def _softmax(out, x, columns, BUG: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    inside, start = column < columns, tl.program_id(0) * columns
    if BUG == "pads with zero":
        values = tl.load(x + start + column, inside, other=0).to(tl.float32)
    else:
        values = tl.load(x + start + column, inside, other=-float("inf")).to(tl.float32)
    if BUG != "no maximum":
        values -= tl.max(values)
    weights = tl.where(inside, tl.exp(values), 0)
    tl.store(out + start + column, weights * (1 / tl.sum(weights)), inside)


def softmax(x, bug=""):
    out = torch.empty_like(x)
    _softmax[(len(x),)](out, x, x.shape[1], bug, triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def _row_sum(out, x, columns, BUG: tl.constexpr, BLOCK: tl.constexpr):
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    start = x + tl.program_id(0) * columns
    values = tl.load(start + column) if BUG == "no load mask" else tl.load(start + column, column < columns, other=0)
    tl.atomic_add(out + tl.program_id(0), tl.sum(values.to(tl.float32)))


def row_sum(x, bug=""):
    out = (torch.empty if bug == "not zeroed" else torch.zeros)(len(x), device=x.device)
    _row_sum[(len(x), triton.cdiv(x.shape[1], 256))](out, x, x.shape[1], bug, 256)
    return out.to(x.dtype)


@triton.jit
def _matmul(out, a, b, m, K: tl.constexpr, PRECISION: tl.constexpr, BUG: tl.constexpr):
    side, step = tl.arange(0, 32), tl.arange(0, 16)
    total = tl.zeros((32, 32), tl.float32)
    for k in range(0, K, 16):
        left = tl.load(a + side[:, None] * K + k + step[None, :], side[:, None] < m, other=0)
        total = tl.dot(left, tl.load(b + (k + step[:, None]) * 32 + side[None, :]), total, input_precision=PRECISION)
        if BUG == "narrow accumulator":
            total = total.to(out.dtype.element_ty).to(tl.float32)
    tl.store(out + side[:, None] * 32 + side[None, :], total, side[:, None] < m)


def matmul(a, b, bug=""):
    if a.dtype is torch.float64:
        raise NotImplementedError
    out = a.new_empty(len(a), 32)
    _matmul[(1,)](out, a, b, len(a), len(b), "tf32" if bug == "tf32" else "ieee", bug)
    return out
