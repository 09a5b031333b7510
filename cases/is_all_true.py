"""is_all_true: `torch._is_all_true`. The gaps of a strided input hold random bytes, which must not count."""

import torch

from kbench._compat.tensors import is_all_true as torch_is_all_true
from kbench.kernels.is_all_true import BACKENDS, FAST_PATH, is_all_true
from kbench.spec import Call, Op, Tensor, sweep

from ._common import GPU_SIZED, Shape, drop_in

WHERE = ("none", "first", "middle", "last")


def true_but_one(like: torch.Tensor, false: str | int) -> torch.Tensor:
    """Returns a mask shaped as `like` that is True except at `false`, which is an index or a name in WHERE."""
    flat = torch.ones(like.numel(), dtype=torch.bool, device=like.device)
    if false != "none" and len(flat):
        flat[false if isinstance(false, int) else {"first": 0, "middle": len(flat) // 2, "last": -1}[false]] = False
    return flat.view(like.shape)


def mask(shape: Shape, false: str | int, layout: str = "contiguous") -> Tensor:
    return Tensor(shape, "bool", layout, arrange=lambda x: true_but_one(x, false))


def call(shape: Shape, false: str | int, layout: str = "contiguous") -> Call:
    return Call(mask(shape, false, layout))


def any_byte(shape: Shape, dtype: str, false: str) -> Call:
    """Returns a call whose True elements hold any non-zero byte, and not only 1."""
    raw = Tensor(shape, "uint8", arrange=lambda x: x.clamp(min=1) * true_but_one(x, false))
    return Call(raw.view(lambda x: x.view(torch.bool)))


def bytes_moved(input: torch.Tensor) -> int:
    """Returns the bytes that any kernel must touch: the result, and all of the input unless it holds a False."""
    return 1 + (input.numel() if input.all() else 1)


# fmt: off
SWEEPS = [
    sweep("contiguous", shape=[(4096,)], false=WHERE, call=call, suite="smoke", any_shape=True),
    sweep("contiguous", shape=[(), (0,), (2, 0, 3), (1,), (15,), (16,), (17,)], false=["none", "last"], call=call,
          suite="smoke"),
    # Each side of one GPU program, and of one CPU thread.
    sweep("contiguous", shape=[(16384,), (16385,), (32768,), (32769,), (65535,), (2**18,), (2**18 + 1,)],
          false=["none", "last"], call=call),
    sweep("contiguous", shape=[(32,), (33,)], false=["none", "last"], call=call),  # each side of one warp
    # Each side of the boundaries between the head, the whole vectors and the tail.
    sweep("view", shape=[(100,)], layout=["misaligned"], false=["none", 0, 14, 15, 18, 94, 95, 99], call=call,
          suite="smoke"),
    sweep("view", shape=[(2, 16, 5, 24)], layout=["stepped", "padded"], false=WHERE, call=call, suite="smoke",
          any_shape=True),
    sweep("view", shape=[(3, 16, 50, 24)], layout=["transposed", "channels-last", "stepped", "padded", "misaligned"],
          false=["none", "last"], call=call),
    sweep("view", shape=[(3000, 3)], layout=["padded"], false=["none", "last"], call=call),
    sweep("expanded", shape=[(33, 65)], false=["none", "last"],
          call=lambda shape, false: Call(mask(shape[1:], false).view(lambda x: x.expand(shape)))),
    drop_in("any-byte", shape=[(40001,)], dtype=["bool"], false=["none", "middle"], call=any_byte),
    drop_in("refused", shape=[(4,)], dtype=["uint8", "fp32"], raises=RuntimeError,
            call=lambda shape, dtype: Call(Tensor(shape, dtype))),

    sweep("contiguous", shape=[(2**20,), (2**26,)], false=WHERE, call=call),
    sweep("contiguous", shape=[(70 * 10**6,)], false=["none"], call=call, suite=GPU_SIZED),
    sweep("contiguous", shape=[(2**30,)], false=WHERE, call=call, suite=GPU_SIZED),
    sweep("contiguous", shape=[(2**30,)], false=[10**6], call=call, suite=GPU_SIZED),  # early, yet in no first block
    sweep("view", shape=[(8192, 8192)], layout=["stepped", "padded", "misaligned"], false=["none"], call=call,
          suite=GPU_SIZED),
    sweep("contiguous", shape=[(2**31 + 8,)], false=["none", "last"], call=call, suite="full"),
    sweep("view", shape=[(2**30 + 8,)], layout=["stepped"], false=["none", "last"], call=call, suite={"cuda": "full"}),
]
# fmt: on

OP = Op(
    reference=torch_is_all_true,
    kernel=is_all_true,
    backends=BACKENDS.names,
    prepare=FAST_PATH.prepare,
    precision="exact",
    bytes_moved=bytes_moved,
    sweeps=SWEEPS,
)
