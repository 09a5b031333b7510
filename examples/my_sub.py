"""A small Triton kernel for a built-in operator. Run it with: kbench run sub --impl examples/my_sub.py:my_sub"""

import torch
import triton
import triton.language as tl


@triton.jit
def subtract(out, a, b, length, BLOCK: tl.constexpr):
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = index < length
    tl.store(out + index, tl.load(a + index, inside) - tl.load(b + index, inside), inside)


def my_sub(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """kbench skips the cases that pass alpha= or out=, since this takes neither."""
    if not (torch.is_tensor(a) and torch.is_tensor(b) and a.shape == b.shape and a.dtype == b.dtype):
        raise NotImplementedError("only two tensors of one shape and dtype")
    a, b = a.contiguous(), b.contiguous()
    out = torch.empty_like(a)
    subtract[(triton.cdiv(a.numel(), 1024),)](out, a, b, a.numel(), BLOCK=1024)
    return out
