"""sub: `input - alpha * other`."""

import math
from typing import Any

import torch

from kbench._compat.tensors import negative_view
from kbench.kernels.sub import BACKENDS, FAST_PATH, sub
from kbench.spec import FLOATS, INTEGERS, Call, Op, Tensor, sweep

from ._common import DTYPES, GPU_SIZED, MAIN, Shape, drop_in, large, per_column, per_row, trainable


def pair(shape: Shape, dtype: str, values: str = "normal", **options: Any) -> Call:
    return Call(Tensor(shape, dtype, values=values), Tensor(shape, dtype, values=values), **options)


def other_in(layout: str) -> Any:
    return lambda shape, dtype: Call(Tensor(shape, dtype), Tensor(shape, dtype, layout))


def both_in(layout: str) -> Any:
    return lambda shape, dtype: Call(Tensor(shape, dtype, layout), Tensor(shape, dtype, layout))


def in_place(shape: Shape, dtype: str, **options: Any) -> Call:
    x = Tensor(shape, dtype)
    return Call(x, Tensor(shape, dtype), out=x, **options)


def overlapping(source: Any, target: Any) -> Call:
    x = Tensor((8, 8), "fp32")
    return Call(x.view(source), 1, out=x.view(target))


# The forms of call that are timed at every size, and that --shape runs.
FORMS = {
    "contiguous": pair,
    "scalar": lambda shape, dtype: Call(Tensor(shape, dtype), 3),
    "alpha": lambda shape, dtype: pair(shape, dtype, alpha=3),
    "out": lambda shape, dtype: pair(shape, dtype, out=Tensor(shape, dtype)),
    "per-row": lambda shape, dtype: Call(Tensor(shape, dtype), per_row(shape, dtype)),
    "per-column": lambda shape, dtype: Call(Tensor(shape, dtype), per_column(shape, dtype)),
    "transposed": other_in("transposed"),  # defeats coalescing unless the kernel tiles
    "padded": both_in("padded"),
    "stepped": other_in("stepped"),
    "misaligned": both_in("misaligned"),
}
SHAPE_SENSITIVE = ("contiguous", "per-row", "per-column", "transposed")

# fmt: off
SPEED = [
    *(sweep(name, shape=[(1024, 1024)], dtype=MAIN, call=call) for name, call in FORMS.items()),
    # Several times a CPU's cache.
    *(sweep(name, shape=[(4096, 4096)], dtype=MAIN, call=FORMS[name]) for name in (*SHAPE_SENSITIVE, "out")),
    # Several times a GPU's cache.
    *(sweep(name, shape=[(8192, 8192)], dtype=MAIN, call=call, suite=GPU_SIZED) for name, call in FORMS.items()),
    # An odd length whose rows are never aligned; a Llama MLP's activations; GPT-2's logits.
    *(sweep(name, shape=[(8191, 8193), (7000, 11008), (2048, 50257)], dtype=MAIN, call=FORMS[name], suite=GPU_SIZED)
      for name in SHAPE_SENSITIVE),
    *(sweep(name, shape=[shape], dtype=[dtype for dtype in DTYPES if dtype not in MAIN], call=FORMS[name], suite=suite)
      for name in SHAPE_SENSITIVE for shape, suite in (((1024, 1024), "default"), ((8192, 8192), GPU_SIZED))),
    # A ResNet's first feature maps, one in each memory format.
    sweep("channels-last", shape=[(2, 256, 56, 56)], dtype=MAIN, call=other_in("channels-last")),
    sweep("channels-last", shape=[(96, 256, 56, 56)], dtype=MAIN, call=other_in("channels-last"), suite=GPU_SIZED),
    # Rows too short for a vector: a batch of RGB images, and the differences between all pairs of points.
    sweep("channels-last", shape=[(128, 3, 224, 224)], dtype=MAIN, call=other_in("channels-last"), suite=GPU_SIZED),
    sweep("all-pairs", shape=[(3000, 3000, 3)], dtype=MAIN, suite=GPU_SIZED,
          call=lambda shape, dtype: Call(Tensor((shape[0], 1, shape[2]), dtype), Tensor((1, *shape[1:]), dtype))),
    *large({
        **{name: FORMS[name] for name in (*SHAPE_SENSITIVE, "padded", "misaligned")},
        "odd": pair,
        "odd-per-row": FORMS["per-row"],
        "odd-transposed": FORMS["transposed"],
        "channels-last": other_in("channels-last"),
    }, DTYPES),
]

SHAPES = [
    *(sweep(name, shape=[(33, 65)], dtype=DTYPES, call=call, suite="smoke", any_shape=True)
      for name, call in FORMS.items()),
    # Whole vectors in every row, and more than one tile each way.
    *(sweep(name, shape=[(144, 160)], dtype=DTYPES, call=FORMS[name]) for name in (*SHAPE_SENSITIVE, "padded")),
    sweep("contiguous", shape=[(), (0,), (2, 0, 3), (1,)], dtype=DTYPES, call=pair, suite="smoke"),
    # Each side of a vector, of a whole number of GPU programs, and of one CPU thread.
    sweep("contiguous", shape=[(15,), (16,), (17,), (8191,), (8192,), (8193,), (32768,), (32769,)],
          dtype=DTYPES, call=pair),
    sweep("contiguous", shape=[(2**power + step,) for power in (5, 7, 10, 11, 12, 14) for step in (-1, 0, 1)],
          dtype=DTYPES, call=pair, suite="full"),
    # The smallest shapes that take the GPU kernels for large tensors, with rows that are aligned and rows that are not.
    *(sweep(name, shape=[(2064, 2080), (2049, 2051)], dtype=DTYPES, call=call, suite={"cuda": "full"})
      for name, call in FORMS.items()),
    # Each side of the narrowest matrix that is tiled.
    sweep("transposed", shape=[(15, 200), (16, 200), (200, 15), (200, 16), (3, 32, 48)],
          dtype=MAIN, call=FORMS["transposed"]),
    # Rows of one value, rows too short for a vector, and rows longer than a block.
    *(sweep(name, shape=[(300, 1), (1, 300), (3000, 3), (3, 20000), (2, 3, 64)], dtype=MAIN, call=FORMS[name])
      for name in ("per-row", "per-column")),
    sweep("per-row", shape=[(2, 0)], dtype=MAIN, call=FORMS["per-row"]),
    # Offsets and element counts past 32 bits.
    sweep("contiguous", shape=[(2**31 + 8,)], dtype=["int8"], call=pair, suite="full"),
    *(sweep(name, shape=[(32771, 65552)], dtype=["int8"], call=FORMS[name], suite={"cuda": "full"})
      for name in ("per-row", "transposed")),
]

LAYOUTS = [
    sweep("channels-last", shape=[(2, 32, 6, 8), (2, 3, 17, 19)], dtype=DTYPES, call=other_in("channels-last"),
          any_shape=True),
    sweep("permuted", shape=[(17, 3, 2, 5, 18)], dtype=DTYPES, call=other_in("permuted"), any_shape=True),
    sweep("expanded", shape=[(33, 64)], dtype=DTYPES, call=other_in("broadcast")),
    sweep("outer", shape=[(33, 64), (33, 65)], dtype=MAIN,
          call=lambda shape, dtype: Call(per_row(shape, dtype), per_column(shape, dtype))),
    sweep("interleaved", shape=[(3, 4, 5, 2, 3, 8)], dtype=MAIN,
          call=lambda shape, dtype: Call(Tensor(tuple(n if i % 2 else 1 for i, n in enumerate(shape)), dtype),
                                         Tensor(tuple(1 if i % 2 else n for i, n in enumerate(shape)), dtype))),
    # The result takes its layout from the inputs, the first one first.
    sweep("both", shape=[(2, 16, 5, 24)], dtype=MAIN, layout=["transposed", "channels-last", "permuted", "stepped"],
          call=lambda shape, dtype, layout: both_in(layout)(shape, dtype)),
    sweep("first", shape=[(2, 16, 5, 24)], dtype=MAIN, layout=["transposed", "channels-last", "broadcast"],
          call=lambda shape, dtype, layout: Call(Tensor(shape, dtype, layout), Tensor(shape, dtype))),
    drop_in("negative-bit", shape=[(33, 65)], dtype=MAIN,
            call=lambda shape, dtype: Call(Tensor(shape, dtype), Tensor(shape, dtype).view(negative_view))),
]

VALUES = [
    sweep("values", shape=[(4099,)], dtype=DTYPES, values=["special"], call=pair, suite="smoke"),
    sweep("values", shape=[(4099,)], dtype=FLOATS, values=["range", "subnormal"], call=pair),
    sweep("alpha", shape=[(4099,)], dtype=FLOATS, values=["normal", "range", "special"], alpha=[-1, 0.3], call=pair),
    # Zero times infinity is NaN, and the two zeros give results of different sign.
    sweep("alpha", shape=[(4099,)], dtype=FLOATS, values=["special"], alpha=[0, 0.0, math.inf], call=pair),
    sweep("alpha", shape=[(4099,)], dtype=INTEGERS, alpha=[-127, 0, 128], call=pair),
    sweep("alpha", shape=[(4099,)], dtype=["int64"], alpha=[2**31, 2**53 + 1], call=pair),
    # Only a GPU keeps alpha in fp32, where this one fits.
    sweep("alpha", shape=[(4099,)], dtype=["fp16"], alpha=[1e5], call=pair, suite={"cuda": "default"}),
]

SCALARS = [
    # 0.1 and 1.7 fit no dtype; the integers are each one past what a narrower type would hold.
    sweep("scalar", shape=[(257,)], dtype=FLOATS, other=[0.1, 1.7, -0.0, 1e5, 1e300, math.nan, 2**60 + 2**36 + 1],
          call=lambda shape, dtype, other: Call(Tensor(shape, dtype), other)),
    sweep("scalar", shape=[(257,)], dtype=INTEGERS, other=[-1, 300, 2**24 + 1, 2**31, 2**53 + 1, 2**64 - 1, 0.5],
          call=lambda shape, dtype, other: Call(Tensor(shape, dtype), other)),
    sweep("scalar-alpha", shape=[(257,)], dtype=FLOATS,
          call=lambda shape, dtype: Call(Tensor(shape, dtype), 1.7, alpha=0.3)),
    sweep("scalar-alpha", shape=[(257,)], dtype=INTEGERS,
          call=lambda shape, dtype: Call(Tensor(shape, dtype), 2**31, alpha=2)),
    sweep("scalar-first", shape=[(33, 65)], dtype=DTYPES, alpha=[1, 2], suite="smoke",
          call=lambda shape, dtype, alpha: Call(1.7 if dtype in FLOATS else 300, Tensor(shape, dtype), alpha=alpha)),
    # With no tensor there is no device, and the result is on the CPU.
    drop_in("two-scalars", dtype=["int64", "fp32"], suite={"cpu": "smoke"},
            call=lambda dtype: Call(2**40, 3, alpha=2) if dtype == "int64" else Call(0.1, 3)),
    # A 0-dim tensor promotes only across kinds, and one on the CPU may join a GPU's call.
    sweep("0d-other", shape=[(33, 65)], dtype=DTYPES, other=["fp64", "int64"],
          call=lambda shape, dtype, other: Call(Tensor(shape, dtype), Tensor((), other))),
    sweep("0d-first", shape=[(33, 65)], dtype=MAIN,
          call=lambda shape, dtype: Call(Tensor((), "fp64"), Tensor(shape, dtype))),
    drop_in("0d-on-cpu", shape=[(33, 65)], dtype=DTYPES, suite={"cuda": "default"},
            call=lambda shape, dtype: Call(Tensor(shape, dtype), Tensor((), "fp64", on_cpu=True))),
]


def mixed(shape: Shape, dtype: str, other: str) -> Call:
    return Call(Tensor(shape, dtype), Tensor(shape, other))


def into(shape: Shape, dtype: str, out: str) -> Call:
    return pair(shape, dtype, out=Tensor(shape, out))


PROMOTION = [
    *(sweep("mixed", shape=[(1025,)], dtype=[dtype], other=[other], call=mixed,
            suite="default" if other in ("fp16", "fp32", "int8") else "full")
      for dtype in DTYPES for other in DTYPES if other != dtype),
    sweep("mixed", shape=[(1025,)], dtype=FLOATS, other=["uint64"], call=mixed),
    sweep("mixed-transposed", shape=[(48, 80)], dtype=MAIN, other=["fp64", "int8"],
          call=lambda shape, dtype, other: Call(Tensor(shape, dtype), Tensor(shape, other, "transposed"))),
]

OUT = [
    sweep("in-place", shape=[(33, 65)], dtype=DTYPES, call=in_place, suite="smoke"),
    sweep("in-place", shape=[(33, 65)], dtype=MAIN, alpha=[0.3], call=in_place),
    sweep("out", shape=[(33, 65), (48, 80)], dtype=MAIN, layout=["transposed", "stepped", "padded", "misaligned"],
          call=lambda shape, dtype, layout: pair(shape, dtype, out=Tensor(shape, dtype, layout))),
    drop_in("out-resized", shape=[(33, 65)], dtype=MAIN,
            call=lambda shape, dtype: Call(Tensor(shape, dtype, "transposed"), 1, out=Tensor((0,), dtype))),
    # The result is rounded or wrapped in the promoted dtype before it is cast to out.
    sweep("out-cast", shape=[(1025,)], dtype=FLOATS, out=["fp16", "fp64"], call=into),
    sweep("out-cast", shape=[(1025,)], dtype=INTEGERS, out=["uint8", "int64", "bf16"], call=into),
]

COMPLEX = [
    *(drop_in(name, shape=[(33, 65)], dtype=["complex64", "complex128"], call=FORMS[name], suite="smoke")
      for name in ("contiguous", "out", "per-row", "transposed", "stepped", "misaligned")),
    # A product with these alphas is exact, so there is one right answer.
    drop_in("complex-alpha", shape=[(4099,)], dtype=["complex64", "complex128"], values=["normal", "special"],
            alpha=[-1, 2j], call=pair),
    drop_in("complex-scalar", shape=[(257,)], dtype=["complex64", "fp32", "int32"],
            call=lambda shape, dtype: Call(1.7 - 0.1j, Tensor(shape, dtype))),
    drop_in("conjugate", shape=[(33, 65)], dtype=["complex64"],
            call=lambda shape, dtype: Call(Tensor(shape, dtype), Tensor(shape, dtype).view(torch.conj))),
    drop_in("mixed", shape=[(1025,)], dtype=["complex64"], other=["bf16", "fp64", "complex128"], call=mixed),
    *(drop_in(name, shape=[shape], dtype=["complex64", "complex128"], call=FORMS[name], suite=suite)
      for name in ("contiguous", "per-row") for shape, suite in (((512, 1024), "default"), ((4096, 4096), GPU_SIZED))),
]

GRADIENTS = [
    drop_in("gradient", shape=[(33, 65)], dtype=[*FLOATS, "complex64"], other=[(33, 65), (65,)], call=trainable,
            suite="smoke"),
    drop_in("gradient", shape=[(33, 65)], dtype=MAIN, other=[(33, 1), ()], alpha=[0.3], call=trainable),
    drop_in("gradient-scalar", shape=[(33, 65)], dtype=MAIN,
            call=lambda shape, dtype: Call(3, Tensor(shape, dtype, requires_grad=True), alpha=2)),
    drop_in("gradient-mixed", shape=[(33, 65)], dtype=MAIN,
            call=lambda shape, dtype: Call(Tensor(shape, dtype, requires_grad=True),
                                           Tensor(shape[1], "fp64", requires_grad=True))),
    drop_in("gradient", shape=[(8192, 8192)], dtype=MAIN, other=[(8192,)], call=trainable, suite=GPU_SIZED),
]

REFUSED = [
    sweep("refused-shapes", dtype=DTYPES, raises=RuntimeError, suite="smoke",
          call=lambda dtype: Call(Tensor((2, 3), dtype), Tensor((4,), dtype))),
    drop_in("refused-bool-tensor", dtype=[*MAIN, "bool"], raises=RuntimeError,
            call=lambda dtype: mixed((4,), dtype, "bool")),
    drop_in("refused-other", dtype=MAIN, other=[True], raises=RuntimeError,
            call=lambda dtype, other: Call(Tensor((4,), dtype), other)),
    drop_in("refused-other", dtype=MAIN, other=[None, "text"], raises=TypeError,
            call=lambda dtype, other: Call(Tensor((4,), dtype), other)),
    drop_in("refused-other", dtype=["int64"], other=[2**64], raises=OverflowError,
            call=lambda dtype, other: Call(Tensor((4,), dtype), other)),
    drop_in("refused-alpha", shape=[(4,)], dtype=FLOATS, alpha=[True], raises=RuntimeError, call=pair),
    drop_in("refused-alpha", shape=[(4,)], dtype=MAIN, alpha=[1e39], raises=RuntimeError, call=pair),
    drop_in("refused-alpha", shape=[(4,), (0,)], dtype=INTEGERS, alpha=[1.0], raises=RuntimeError, call=pair),
    drop_in("refused-alpha", shape=[(4,)], dtype=["int8"], alpha=[-128, 129], raises=RuntimeError, call=pair),
    drop_in("refused-alpha", shape=[(4,)], dtype=["uint8"], alpha=[-256, 256], raises=RuntimeError, call=pair),
    drop_in("refused-unsigned", shape=[(4,)], dtype=["uint16"], raises=RuntimeError, call=pair),
    drop_in("refused-out", shape=[(4,)], dtype=MAIN, out=["int32", "bool"], raises=RuntimeError, call=into),
    drop_in("refused-expanded-out", dtype=MAIN, raises=RuntimeError,
            call=lambda dtype: pair((4, 4), dtype, out=Tensor((4, 4), dtype, "broadcast"))),
    drop_in("refused-shifted-out", raises=RuntimeError, call=lambda: overlapping(lambda x: x[1:], lambda x: x[:-1])),
    drop_in("refused-transposed-out", raises=RuntimeError, call=lambda: overlapping(lambda x: x, torch.t)),
    drop_in("refused-devices", dtype=MAIN, raises=RuntimeError, suite={"cuda": "default"},
            call=lambda dtype: Call(Tensor((4,), dtype), Tensor((4,), dtype, on_cpu=True))),
]
# fmt: on

OP = Op(
    reference=torch.sub,
    kernel=sub,
    backends=BACKENDS.names,
    prepare=FAST_PATH.prepare,
    broadcasts=True,
    sweeps=[*SHAPES, *LAYOUTS, *VALUES, *SCALARS, *PROMOTION, *OUT, *COMPLEX, *GRADIENTS, *REFUSED, *SPEED],
)
