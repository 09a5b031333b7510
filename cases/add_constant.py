"""add_constant: `src + constant` for int32. The cuda backend builds once per constant, so the table uses few."""

from typing import Any

import torch

from kbench.kernels.add_constant import BACKENDS, FAST_PATH, add_constant
from kbench.spec import Call, Op, Tensor, sweep

from ._common import GPU_SIZED, Shape, drop_in, large

CONSTANT = 7


def reference(src: torch.Tensor, constant: int, *, out: Any = None) -> torch.Tensor:
    if not isinstance(constant, int):
        raise TypeError("the constant is not an integer")
    if src.dtype is not torch.int32 or (out is not None and out.dtype is not torch.int32):
        raise RuntimeError("not an int32 tensor")
    return torch.add(src, constant, out=out)


def plain(shape: Shape, layout: str = "contiguous", constant: Any = CONSTANT, dtype: str = "int32") -> Call:
    return Call(Tensor(shape, dtype, layout), constant)


def into(shape: Shape, layout: str) -> Call:
    return Call(Tensor(shape, "int32"), CONSTANT, out=Tensor(shape, "int32", layout))


def source_in(layout: str) -> Any:
    return lambda shape, dtype: plain(shape, layout)


def views(shape: Shape, src: Any, out: Any) -> Call:
    x = Tensor(shape, "int32")
    return Call(x.view(src), CONSTANT, out=x.view(out))


# fmt: off
SWEEPS = [
    sweep("contiguous", shape=[(1025,)], call=plain, suite="smoke", any_shape=True),
    sweep("contiguous", shape=[(), (0,), (1,), (2,), (127,), (128,), (1024,), (4096,), (4097,)], call=plain,
          suite="smoke"),
    # The CUDA kernel moves vectors from 2^20 elements up, with a scalar tail, and only if both pointers are aligned.
    sweep("contiguous", shape=[(2**20 - 1,), (2**20,), (2**20 + 3,)], call=plain, suite="smoke"),
    sweep("src", shape=[(4097,)], layout=["misaligned"], call=plain, suite="smoke", any_shape=True),
    sweep("src", shape=[(2**20 + 3,)], layout=["misaligned"], call=plain),
    sweep("out", shape=[(4097,), (2**20 + 3,)], layout=["contiguous", "misaligned", "stepped"], call=into),
    sweep("src", shape=[(2, 16, 5, 24)], layout=["transposed", "channels-last", "stepped", "padded", "broadcast"],
          call=plain, suite="smoke"),
    sweep("out", shape=[(48, 80)], layout=["transposed", "padded"], call=into),
    drop_in("out-resized", shape=[(33, 65)],
            call=lambda shape: Call(Tensor(shape, "int32"), CONSTANT, out=Tensor((0,), "int32"))),
    sweep("in-place", shape=[(4097,), (2**20 + 3,)], call=lambda shape: views(shape, lambda x: x, lambda x: x)),
    # Values span all of int32, so any constant but zero overflows some. The last two wrap to others in use.
    sweep("constant", shape=[(4097,)], constant=[0, -5, 2**31 - 1, -(2**31), 2**31, 2**32 + CONSTANT], call=plain),

    drop_in("refused", shape=[(4,)], dtype=["int64", "fp32"], call=plain, raises=RuntimeError),
    drop_in("refused", shape=[(4,)], constant=[1.5], call=plain, raises=TypeError),
    drop_in("refused", shape=[(4,)], constant=[2**64], call=plain, raises=OverflowError),
    drop_in("refused-out", shape=[(4, 4)], layout=["broadcast"], call=into, raises=RuntimeError),
    drop_in("refused-shifted", shape=[(8,)], raises=RuntimeError,
            call=lambda shape: views(shape, lambda x: x[1:], lambda x: x[:-1])),

    sweep("contiguous", shape=[(2**24,)], call=plain),
    sweep("contiguous", shape=[(2**26,)], call=plain, suite=GPU_SIZED),
    sweep("src", shape=[(2**26,)], layout=["misaligned", "stepped"], call=plain, suite=GPU_SIZED),
    *large({
        "odd": plain,
        **{name: source_in(name) for name in ("contiguous", "misaligned", "padded", "transposed", "channels-last")},
    }, ["int32"]),
    sweep("large-broadcast", shape=[(16384, 4096)], dtype=["int32"], call=source_in("broadcast"),
          suite={"cuda": "full"}),
    sweep("contiguous", shape=[(2**31 + 11,)], call=plain, suite={"cuda": "full"}),
    sweep("src", shape=[(2**31 + 11,)], layout=["misaligned"], call=plain, suite={"cuda": "full"}),
    sweep("src", shape=[(2**30 + 11,)], layout=["stepped"], call=plain, suite={"cuda": "full"}),
]
# fmt: on

OP = Op(
    reference=reference,
    kernel=add_constant,
    backends=BACKENDS.names,
    prepare=FAST_PATH.prepare,
    precision="exact",
    sweeps=SWEEPS,
)
