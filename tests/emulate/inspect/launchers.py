"""Ways in which people launch Triton kernels. `kbench inspect` must see through each with no GPU."""

import torch
import triton
import triton.language as tl
from triton.runtime import driver

from kbench.spec import Call, Op, Tensor, sweep

DEVICE = driver.active.get_active_torch_device()  # as Triton's tutorials begin
TWO = torch.full((), 2.0, device="cuda")


@triton.jit
def twice(out, x, length, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < length) * 2, at < length)


@triton.jit
def misspelt(out, x):
    tl.store(out, tl.lode(x))


@triton.jit
def product(out, x, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for step in range(tl.program_id(0) + 8):
        total = tl.dot(tl.load(x + at + step * 64), tl.load(x + at + step * 128), total)
    tl.store(out + at, total.to(out.dtype.element_ty))


@triton.jit
def normalise(out, x, BLOCK: tl.constexpr):
    values = tl.load(x + tl.arange(0, BLOCK)).to(tl.float32)
    tl.store(out + tl.arange(0, BLOCK), values / tl.sum(values))


tuned_twice = triton.autotune(
    [triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 1024})], key=["length"], cache_results=True
)(twice)


def plain(x):
    assert x.is_cuda and x.device == DEVICE
    out = torch.empty(x.shape, dtype=x.dtype, device="cuda")
    with torch.cuda.device(x.device):
        assert torch.cuda.get_device_properties(0).multi_processor_count > 100
        assert torch.cuda.get_device_properties(0).L2_cache_size > 2**20
        assert driver.active.get_device_capability(0) == torch.cuda.get_device_capability()
        twice[(triton.cdiv(x.numel(), 1024),)](out, x, x.numel(), BLOCK=1024)
    return out


def tuned(x):
    out = torch.empty_like(x)
    tuned_twice[lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)](out, x, x.numel())
    return out


def prewarmed(x):
    out = torch.empty_like(x)
    compiled = twice.warmup(out, x, x.numel(), BLOCK=1024, grid=(1,))
    compiled._init_handles()
    assert 0 < compiled.n_regs < 256
    compiled[triton.cdiv(x.numel(), 1024), 1, 1](out, x, x.numel(), 1024)
    return out


@torch.library.custom_op("kbench_tests::twice", mutates_args=())
def custom(x: torch.Tensor) -> torch.Tensor:
    return plain(x)


class Function(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return plain(x)


def reads(x):
    return plain(x * (x.max().item() * 0 + 1) * TWO / 2)


def waits(x):
    while not x.any():
        pass
    return plain(x)


def broken(x):
    misspelt[(1,)](x, x)


def greedy(x):
    product[(1,)](x, x, SIDE=128, num_stages=8)


def spills(x):
    normalise[(1,)](x, x, BLOCK=8192, num_warps=1, maxnreg=32)


def buggy(x):
    return plain(x.lenght)


WAYS = {
    **{each.__name__: each for each in (plain, tuned, prewarmed, reads, waits, broken, greedy, spills, buggy)},
    "custom": custom,
    "function": Function.apply,
    "compiled": torch.compile(plain),
    "eager": lambda x: x + x,
    "sparse": lambda x: plain(x[x > 0]),
}


def call(shape, way, layout="contiguous"):
    return Call(Tensor(shape, "fp16", layout), way)


OP = Op(
    name="twice",
    reference=lambda x, way: 2 * x,
    impls={"mine": lambda x, way: WAYS[way](x)},
    sweeps=[
        sweep("even", shape=[(4096,)], way=list(WAYS), call=call),
        sweep("odd", shape=[(4097,)], way=["plain", "tuned"], call=call),
        sweep("shifted", shape=[(4096,)], way="plain", layout="misaligned", call=call),
        sweep("huge", shape=[(2**40,)], way="plain", call=call),  # 2 TiB
    ],
)
