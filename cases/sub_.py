"""sub_: `input -= alpha * other`. It shares sub's kernels, so this table holds what writing in place adds."""

from typing import Any

import torch

from kbench.kernels.sub import BACKENDS, FAST_PATH, sub_
from kbench.spec import FLOATS, Call, Op, Tensor, sweep

from ._common import DTYPES, GPU_SIZED, MAIN, drop_in, large, per_column, per_row, trainable

FORMS = {
    "contiguous": lambda shape, dtype: Call(Tensor(shape, dtype), Tensor(shape, dtype)),
    "scalar": lambda shape, dtype: Call(Tensor(shape, dtype), 3),
    "per-row": lambda shape, dtype: Call(Tensor(shape, dtype), per_row(shape, dtype)),
    "transposed": lambda shape, dtype: Call(Tensor(shape, dtype), Tensor(shape, dtype, "transposed")),
}


def laid_out(input: str, other: str) -> Any:
    return lambda shape, dtype: Call(Tensor(shape, dtype, input), Tensor(shape, dtype, other))


def views(input: Any, other: Any, dtype: str) -> Call:
    x = Tensor((32, 32), dtype)
    return Call(x.view(input), x.view(other))


# fmt: off
SWEEPS = [
    *(sweep(name, shape=[(33, 65)], dtype=DTYPES, call=call, suite="smoke", any_shape=True)
      for name, call in FORMS.items()),
    sweep("contiguous", shape=[(), (0,), (8193,)], dtype=MAIN, call=FORMS["contiguous"]),
    # Nothing between the elements of a strided input may be written.
    sweep("into", shape=[(2, 16, 5, 24)], dtype=MAIN,
          layout=["transposed", "channels-last", "stepped", "padded", "misaligned"],
          call=lambda shape, dtype, layout: Call(Tensor(shape, dtype, layout), per_column(shape, dtype))),
    sweep("alpha", shape=[(4099,)], dtype=FLOATS, alpha=[0.3],
          call=lambda shape, dtype, alpha: Call(Tensor(shape, dtype), Tensor(shape, dtype), alpha=alpha)),
    # Computed in the wider dtype, then cast back.
    sweep("mixed", shape=[(1025,)], dtype=["bf16", "fp16"], other=["fp32", "fp64", "int64"],
          call=lambda shape, dtype, other: Call(Tensor(shape, dtype), Tensor(shape, other))),
    sweep("itself", dtype=MAIN, call=lambda dtype: views(lambda x: x, lambda x: x, dtype)),
    # The two share a buffer, and no element.
    sweep("interleaved", dtype=MAIN, call=lambda dtype: views(lambda x: x[:, ::2], lambda x: x[:, 1::2], dtype)),
    drop_in("contiguous", shape=[(33, 65)], dtype=["complex64", "complex128"], call=FORMS["contiguous"]),
    drop_in("gradient", shape=[(33, 65)], dtype=MAIN, other=[(33, 65), (65,)], alpha=[1, 0.3], call=trainable,
            suite="smoke"),

    drop_in("refused-shifted", dtype=MAIN, raises=RuntimeError, suite="smoke",
            call=lambda dtype: views(lambda x: x[1:], lambda x: x[:-1], dtype)),
    drop_in("refused-own-row", dtype=MAIN, raises=RuntimeError,
            call=lambda dtype: views(lambda x: x, lambda x: x[0], dtype)),
    drop_in("refused-float", dtype=["int32"], raises=RuntimeError,
            call=lambda dtype: Call(Tensor((1,), dtype, values=[5]), Tensor((1,), "fp32", values=[1.5]))),
    sweep("refused-growth", dtype=MAIN, raises=RuntimeError,
          call=lambda dtype: Call(Tensor((4,), dtype), Tensor((3, 4), dtype))),
    drop_in("refused-expanded", dtype=MAIN, raises=RuntimeError,
            call=lambda dtype: Call(Tensor((4, 4), dtype, "broadcast"), 1)),

    *(sweep(name, shape=[(1024, 1024)], dtype=MAIN, call=call) for name, call in FORMS.items()),
    *(sweep(name, shape=[(8192, 8192)], dtype=MAIN, call=call, suite=GPU_SIZED) for name, call in FORMS.items()),
    *large({
        **{name: FORMS[name] for name in ("contiguous", "per-row", "transposed")},
        "odd": FORMS["contiguous"],
        "misaligned": laid_out("misaligned", "misaligned"),
        "padded": laid_out("padded", "padded"),
        "channels-last": laid_out("contiguous", "channels-last"),
    }, DTYPES),
    sweep("scalar", shape=[(2**31 + 8,)], dtype=["uint8"], call=FORMS["scalar"], suite="full"),
]
# fmt: on

OP = Op(
    reference=torch.Tensor.sub_,
    kernel=sub_,
    backends=BACKENDS.names,
    prepare=FAST_PATH.prepare,
    broadcasts=True,
    sweeps=SWEEPS,
)
