"""A plain kernel, and five with one planted cause of slowness each, which a profile's first finding should name.

kbench profile --cases benchmarks/profiles/slow_kernels.py --tune BLOCK=256,1024 --backend plain
kbench profile --cases benchmarks/profiles/slow_kernels.py
"""

from collections.abc import Callable

import torch
import triton
import triton.language as tl

from kbench.spec import Call, Op, Tensor, sweep


@triton.jit  # type: ignore[untyped-decorator]
def scale(x: tl.tensor, out: tl.tensor, n: tl.tensor, stride: tl.tensor, steps: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Each program takes `steps` blocks, whose neighbouring elements are `stride` apart."""
    for step in range(steps):
        at = (tl.program_id(0) * steps + step) * BLOCK + tl.arange(0, BLOCK)
        at = at if stride == 1 else at % (n // stride) * stride + at // (n // stride)
        tl.store(out + at, 2 * tl.load(x + at, at < n), at < n)


def doubled(x: torch.Tensor, block: int = 1024, stride: int = 1, steps: int = 1, warps: int = 4) -> torch.Tensor:
    out, n = torch.empty_like(x), x.numel()
    scale[(triton.cdiv(n, block * steps),)](x, out, n, stride, steps, BLOCK=block, num_warps=warps)
    return out


def hidden_copy(x: torch.Tensor) -> torch.Tensor:
    return doubled(x.t().contiguous()).t()


def host_synchronisation(x: torch.Tensor) -> torch.Tensor:
    out = doubled(x)
    out[0, 0].item()
    return out


IMPLS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "plain": lambda x: doubled(x),
    "hidden_copy": hidden_copy,
    "spills": lambda x: doubled(x, block=16384, warps=1),
    "few_programs": lambda x: doubled(x, steps=triton.cdiv(x.numel(), 32 * 1024)),
    "uncoalesced": lambda x: doubled(x, stride=64),
    "host_synchronisation": host_synchronisation,
}
op = Op(
    lambda x: 2 * x,
    sweeps=[sweep("square", call=lambda side: Call(Tensor((side, side), "fp32")), side=[4096])],
    impls=IMPLS,
)
