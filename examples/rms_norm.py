"""RMSNorm in Triton, with its backward: one program for each row."""

import torch
import triton
import triton.language as tl

EPSILON = 1e-6


@triton.jit
def forward_rows(out, scales, x, weight, columns, epsilon, BLOCK: tl.constexpr):
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside = column < columns
    values = tl.load(x + row * columns + column, inside, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values) / columns + epsilon)
    tl.store(scales + row, scale)
    tl.store(out + row * columns + column, values * scale * tl.load(weight + column, inside), inside)


@triton.jit
def backward_rows(dx, terms, grad, scales, x, weight, columns, BLOCK: tl.constexpr):
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    inside, place, scale = column < columns, row * columns + column, tl.load(scales + row)
    unit = tl.load(x + place, inside, other=0).to(tl.float32) * scale
    incoming = tl.load(grad + place, inside, other=0).to(tl.float32)
    weighted = incoming * tl.load(weight + column, inside, other=0)
    tl.store(dx + place, scale * (weighted - unit * (tl.sum(weighted * unit) / columns)), inside)
    tl.store(terms + place, incoming * unit, inside)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        x, weight = x.contiguous(), weight.contiguous()
        out, scales = torch.empty_like(x), x.new_empty(x.shape[:-1], dtype=torch.float32)
        block = triton.next_power_of_2(len(weight))
        forward_rows[(scales.numel(),)](out, scales, x, weight, len(weight), EPSILON, BLOCK=block)
        ctx.save_for_backward(scales, x, weight)
        return out

    @staticmethod
    def backward(ctx, grad):
        scales, x, weight = ctx.saved_tensors
        dx, terms = torch.empty_like(x), x.new_empty(scales.numel(), len(weight), dtype=torch.float32)
        block = triton.next_power_of_2(len(weight))
        backward_rows[(scales.numel(),)](dx, terms, grad.contiguous(), scales, x, weight, len(weight), BLOCK=block)
        return dx, terms.sum(0).to(weight.dtype)


def rms_norm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return RmsNorm.apply(x, weight)
