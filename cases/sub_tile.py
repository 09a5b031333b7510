"""sub_tile: `out[:r, :c] = src[:r, :c] - scalar`."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from kbench.kernels.sub_tile import BACKENDS, FAST_PATH, sub_tile
from kbench.spec import FLOATS, INTEGERS, Call, Op, Tensor, require_rank, sweep

from ._common import DTYPES, GPU_SIZED, MAIN, Shape, drop_in, itemsize, large

UNSIGNED = ("uint16", "uint32", "uint64")
ALL = (*DTYPES, *UNSIGNED)
SIGNED_TWIN = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def regions(src: torch.Tensor, valid: Shape | None, out: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
    """Returns the part that is read, the part that is written, and the tensor that the call returns."""
    if src.dim() != 2 or src.dtype is torch.bool or (out is not None and out.dtype != src.dtype):
        raise RuntimeError("not a pair of tiles")
    rows, columns = valid or src.shape
    if out is None:
        out = src.new_empty(max(rows, 0), max(columns, 0))
    return src.narrow(0, 0, rows).narrow(1, 0, columns), out.narrow(0, 0, rows).narrow(1, 0, columns), out


def as_element(scalar: Any, dtype: torch.dtype) -> Any:
    return _as_element(scalar, dtype, repr(scalar))


@lru_cache  # the cast is not what is being timed; `spelling` tells -0.0 from 0.0 and 0
def _as_element(scalar: Any, dtype: torch.dtype, spelling: str) -> Any:
    exact = torch.float64 if isinstance(scalar, float) else torch.int64 if scalar < 2**63 else torch.uint64
    return torch.tensor(scalar, dtype=exact).to(dtype).item()


def with_torch(src: torch.Tensor, scalar: Any, *, valid: Shape | None = None, out: Any = None) -> torch.Tensor:
    """Computes sub_tile with slices and `torch.sub`. This is the timing baseline, with its Python host cost."""
    read, written, result = regions(src, valid, out)
    if twin := SIGNED_TWIN.get(src.dtype):  # the same bits, in a dtype that torch can subtract
        read, written = read.view(twin), written.view(twin)
    if torch.compiler.is_compiling() or src.requires_grad:  # neither takes this out=, and the first fuses the copy
        written.copy_(read - as_element(scalar, read.dtype))
    else:
        torch.sub(read, as_element(scalar, read.dtype), out=written)
    return result


def reference(src: torch.Tensor, scalar: Any, *, valid: Shape | None = None, out: Any = None) -> torch.Tensor:
    """Computes sub_tile with torch, or with NumPy for the unsigned dtypes that torch cannot subtract."""
    if src.dtype not in SIGNED_TWIN:
        return with_torch(src, scalar, valid=valid, out=out)
    read, written, result = regions(src, valid, out)
    values = read.cpu().numpy()
    written.copy_(torch.from_numpy(values - np.array(as_element(scalar, src.dtype), values.dtype)))
    return result


def bytes_moved(src: torch.Tensor, scalar: Any, *, valid: Shape | None = None, out: Any = None) -> int:
    """Returns the bytes that are read and written in the valid region. A broadcast dimension is read once."""
    region = valid or src.shape
    read = math.prod(size for size, stride in zip(region, src.stride(), strict=True) if stride)
    return (read + math.prod(region)) * src.itemsize


def drawn(dtype: str) -> Any:
    """Returns a random scalar from the dtype's whole range, without NaN or infinity, which would hide the tile's
    values.
    """
    finite = (lambda x: x.nan_to_num(1.5)) if dtype in FLOATS else None
    return Tensor((), dtype, values="range", arrange=finite, on_cpu=True).view(torch.Tensor.item)


def whole(shape: Shape, dtype: str, scalar: float = 3) -> Call:
    require_rank(shape, 2, exactly=True)
    return Call(Tensor(shape, dtype), scalar)


def source_in(layout: str) -> Any:
    return lambda shape, dtype: Call(Tensor(shape, dtype, layout), 3)


def half_of_each_row(shape: Shape, dtype: str) -> Call:
    require_rank(shape, 2, exactly=True)
    wide = (shape[0], 2 * shape[1])
    return Call(Tensor(wide, dtype), 3, valid=shape, out=Tensor(wide, dtype))


def into(shape: Shape, dtype: str, out: Shape) -> Call:
    return Call(Tensor(shape, dtype, values="range"), drawn(dtype), valid=shape, out=Tensor(out, dtype))


def part(shape: Shape, dtype: str, valid: Shape) -> Call:
    return Call(Tensor(shape, dtype, values="range"), drawn(dtype), valid=valid)


def in_place(shape: Shape, dtype: str, valid: Shape) -> Call:
    tile = Tensor(shape, dtype)
    return Call(tile, 3, valid=valid, out=tile)


def shifted(dtype: str) -> Call:
    tile = Tensor((8, 8), dtype)
    return Call(tile.view(lambda x: x[1:]), 1, out=tile.view(lambda x: x[:-1]))


# Tiles as an NPU has them: dtype, valid region, columns of out.
PTO_TILES = [
    ("fp32", (32, 64), 128),
    ("fp16", (63, 64), 128),
    ("int32", (31, 128), 256),
    ("int16", (15, 192), 192),
    ("fp32", (7, 448), 512),
    *((dtype, (256, 16), 32) for dtype in ("fp32", "uint32", "uint16")),
    *((dtype, (256, 32), 64) for dtype in ("int8", "uint8")),
    ("uint8", (1, 32), 64),
]

# fmt: off
SWEEPS = [
    *(sweep("tile", shape=[shape], dtype=[dtype], out=[(shape[0], columns)], call=into, suite="smoke")
      for dtype, shape, columns in PTO_TILES),
    sweep("whole", shape=[(33, 65)], dtype=ALL, call=whole, suite="smoke", any_shape=True),
    sweep("half-rows", shape=[(33, 64)], dtype=ALL, call=half_of_each_row, any_shape=True),
    # Rows that start at no common alignment, in a taller and wider out.
    sweep("tile", shape=[(33, 65)], dtype=ALL, out=[(40, 71)], call=into),
    sweep("part", shape=[(40, 80)], dtype=ALL, valid=[(31, 47)], call=part),
    sweep("part", shape=[(40, 80)], dtype=MAIN, valid=[(0, 0), (0, 80), (40, 0), (1, 1), (40, 1), (1, 80), (39, 80)],
          call=part),
    sweep("in-place", shape=[(40, 80)], dtype=[*MAIN, "uint16"], valid=[(40, 80), (31, 47)], call=in_place),
    sweep("src", shape=[(33, 64)], dtype=MAIN, layout=["misaligned", "padded", "transposed", "stepped", "broadcast"],
          call=lambda shape, dtype, layout: source_in(layout)(shape, dtype)),
    sweep("values", shape=[(9, 65)], dtype=DTYPES, values=["special"],
          call=lambda shape, dtype, values: Call(Tensor(shape, dtype, values=values), 1)),
    # The scalar is cast to the element type first, on every device.
    sweep("scalar", shape=[(3, 65)], dtype=FLOATS, scalar=[1.7, 1e5, math.nan], call=whole),
    sweep("scalar", shape=[(3, 65)], dtype=[*INTEGERS, *UNSIGNED], scalar=[-1, 2**24 + 1, 2**64 - 1, 2.9], call=whole),
    drop_in("gradient", shape=[(40, 80)], dtype=MAIN, valid=[(40, 80), (31, 47)], suite="smoke",
            call=lambda shape, dtype, valid: Call(Tensor(shape, dtype, requires_grad=True), 1.7, valid=valid)),

    sweep("refused-valid", shape=[(4, 4)], dtype=MAIN, valid=[(5, 4), (4, 5), (-1, 4)], call=part, raises=RuntimeError),
    sweep("refused-out", shape=[(4, 4)], dtype=MAIN, out=[(3, 4), (4, 3)], call=into, raises=RuntimeError),
    drop_in("refused-rank", shape=[(4,), (2, 2, 2)], dtype=MAIN, raises=RuntimeError,
            call=lambda shape, dtype: Call(Tensor(shape, dtype), 1)),
    drop_in("refused-dtype", dtype=MAIN, raises=RuntimeError,
            call=lambda dtype: Call(Tensor((4, 4), dtype), 1, out=Tensor((4, 4), "fp64"))),
    drop_in("refused-bool", shape=[(4, 4)], dtype=["bool"], call=whole, raises=RuntimeError),
    drop_in("refused-shifted", dtype=MAIN, call=shifted, raises=RuntimeError),

    *(sweep(name, shape=[shape], dtype=[*MAIN, "uint8", "uint32"], call=call, suite=suite)
      for name, call in (("whole", whole), ("half-rows", half_of_each_row))
      for shape, suite in (((1024, 1024), "default"), ((8192, 8192), GPU_SIZED))),
    sweep("part", shape=[(8192, 8192)], dtype=MAIN, valid=[(8000, 8001)], suite=GPU_SIZED,
          call=lambda shape, dtype, valid: Call(Tensor(shape, dtype), 3, valid=valid)),
    *large({
        "contiguous": whole,
        "odd": whole,
        "misaligned": source_in("misaligned"),
        "padded": half_of_each_row,
        "transposed": source_in("transposed"),
    }, ALL),
    *(sweep("large-broadcast", shape=[(16384, 16384 // itemsize(dtype))], dtype=[dtype], call=source_in("broadcast"),
            suite={"cuda": "full"}) for dtype in ALL),
    sweep("in-place", shape=[(32771, 65568)], dtype=["int8"], valid=[(32771, 65552)], call=in_place, suite="full"),
]
# fmt: on

OP = Op(
    reference=reference,
    control=with_torch,
    kernel=sub_tile,
    backends=BACKENDS.names,
    prepare=FAST_PATH.prepare,
    precision="exact",
    bytes_moved=bytes_moved,
    sweeps=SWEEPS,
)
