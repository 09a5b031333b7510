"""searchsorted. A case's shape is that of the values; `seq` is that of the sequence."""

import math
from typing import Any

import torch

from kbench.kernels.searchsorted import BACKENDS, FAST_PATH, searchsorted
from kbench.spec import FLOATS, INTEGERS, Call, Op, Tensor, sweep

from ._common import DTYPES, GPU_SIZED, MAIN, Shape, drop_in

SIDES = ("left", "right")
DATA = ("uniform", "normal", "log-normal", "duplicates")
MANY, LENGTHS = (11 * 10**6 + 3,), [(700,), (9000,), (128256,), (3 * 10**6 + 17,), (30 * 10**6 + 1,)]


def ascending(shape: Shape, dtype: str, values: str = "normal", layout: str = "contiguous") -> Tensor:
    return Tensor(shape, dtype, layout, values, arrange=lambda x: x.sort().values)


def search(shape: Shape, dtype: str, seq: Shape, values: str = "normal", **options: Any) -> Call:
    return Call(ascending(seq, dtype, values), Tensor(shape, dtype, values=values), **options)


def in_clusters(shape: Shape, dtype: str, seq: Shape) -> Call:
    def clustered(x: torch.Tensor) -> torch.Tensor:
        """Moves each element near to one of five centres, which its low digits choose."""
        return x.new_tensor([-70, -3, 1, 20, 500])[(x * 1e5).long() % 5] + x / 100

    keys = Tensor(seq, dtype, arrange=lambda x: clustered(x).sort().values)
    return Call(keys, Tensor(shape, dtype, arrange=clustered))


def sampling(shape: Shape, dtype: str, seq: Shape, logits: int = 3) -> Call:
    """Samples from the softmax of logits with this standard deviation. Its CDF has no dips, so one answer is right."""

    def cdf(x: torch.Tensor) -> torch.Tensor:
        return (x.double() * logits).softmax(-1).cumsum(-1).cummax(-1).values.to(x.dtype)

    return Call(Tensor(seq, dtype, arrange=cdf), Tensor(shape, dtype, values="uniform"))


def with_nans_sought(shape: Shape, dtype: str, seq: Shape, side: str) -> Call:
    return Call(ascending(seq, dtype), Tensor(shape, dtype, values="special"), side=side)


def through_sorter(shape: Shape, dtype: str, seq: Shape, values: str = "normal", **options: Any) -> Call:
    sequence = Tensor(seq, dtype, values=values)
    sorter = sequence.view(lambda x: x.argsort(stable=True))
    return Call(sequence, Tensor(shape, dtype, values=values), sorter=sorter, **options)


def scalar(dtype: str, value: float, side: str = "left") -> Call:
    sequence = [0.1, 0.2, 0.3, 1.7, 6, 7, 2048, math.inf] if dtype in FLOATS else [0, 1, 5, 6, 7, 44, 44, 127]
    return Call(Tensor((8,), dtype, values=sequence), value, side=side)


def with_sorter(order: list[int], dtype: str = "int64") -> Call:
    return Call(Tensor((3,), "int64", values=[5, 6, 7]), 6.5, sorter=Tensor((len(order),), dtype, values=order))


def steps(x: torch.Tensor) -> torch.Tensor:
    """Fills `x` with ascending runs of uint8 values. Sorting more than 2^31 elements would take too long."""
    for value, run in enumerate(x.tensor_split(250)):
        run.fill_(value)
    x[-5:] = torch.arange(250, 255)[-len(x) :]
    return x


# fmt: off
RIGHT = [
    sweep("plain", shape=[(1025,)], dtype=DTYPES, seq=[(100,)], call=search, suite="smoke", any_shape=True),
    sweep("plain", shape=[(1025,)], dtype=MAIN, seq=[(50257,)], call=search, any_shape=True),
    # Equal values, where the sides differ; NaNs at the end, where the order of the probes decides.
    sweep("ties", shape=[(257,)], dtype=DTYPES, seq=[(300,)], values=["duplicates", "special"], side=SIDES,
          call=search),
    sweep("ties", shape=[(257,)], dtype=FLOATS, seq=[(300,)], values=["range", "subnormal"], call=search),
    sweep("ties", shape=[(257,)], dtype=MAIN, seq=[(300,)], values=["duplicates"], right=[True], call=search),
    sweep("mostly-nan", shape=[(257,)], dtype=MAIN, seq=[(7,), (300,)], side=SIDES,
          call=lambda shape, dtype, seq, side: Call(
              Tensor(seq, dtype, arrange=lambda x: x.sub(0.3).sqrt().sort().values), Tensor(shape, dtype), side=side)),
    sweep("plain", shape=[(130,)], dtype=MAIN, seq=[(0,), (1,), (2,), (3,), (255,), (256,), (257,)], call=search),
    # Each side of a group of lanes, of a GPU program, and of one CPU thread.
    sweep("plain", shape=[(), (0,), (1,), (64,), (65,), (512,), (513,), (2048,), (2049,), (3, 4, 5)], dtype=MAIN,
          seq=[(100,)], call=search),
    sweep("batched", shape=[(7, 33)], dtype=DTYPES, seq=[(7, 50)], call=search, suite="smoke"),
    sweep("batched", shape=[(2, 50, 1), (2, 50, 0), (2, 50, 65)], dtype=MAIN, seq=[(2, 50, 9), (2, 50, 0)],
          call=search),
    # With many values a CPU gathers the sequence once; with few it is read through the sorter.
    sweep("sorter", shape=[(3,), (257,), (4096,)], dtype=DTYPES, seq=[(500,)], call=through_sorter, suite="smoke"),
    sweep("sorter", shape=[(7, 2), (7, 99), (7, 600)], dtype=MAIN, seq=[(7, 500)], side=SIDES, call=through_sorter),
    sweep("int32", shape=[(257,)], dtype=MAIN, seq=[(100,)], out_int32=[True], call=search),
    sweep("seq", shape=[(6, 33)], dtype=MAIN, layout=["transposed", "stepped", "padded", "misaligned"],
          call=lambda shape, dtype, layout: Call(ascending((shape[0], 50), dtype, layout=layout),
                                                 Tensor(shape, dtype))),
    sweep("input", shape=[(6, 33)], dtype=MAIN, layout=["transposed", "stepped", "misaligned", "broadcast"],
          call=lambda shape, dtype, layout: Call(ascending((50,), dtype), Tensor(shape, dtype, layout))),
    sweep("out", shape=[(6, 33)], dtype=MAIN, layout=["contiguous", "transposed", "stepped", "misaligned"],
          call=lambda shape, dtype, layout: search(shape, dtype, (50,), out=Tensor(shape, "int64", layout))),
    drop_in("out-resized", shape=[(6, 33)], dtype=MAIN,
            call=lambda shape, dtype: search(shape, dtype, (50,), out=Tensor((0,), "int32"), out_int32=True)),
    # Both are cast to the promoted dtype, where distinct values may become equal.
    *(sweep("mixed", shape=[(257,)], dtype=[dtype], input=[other],
            suite="default" if other in ("fp16", "uint8", "int32") else "full",
            call=lambda shape, dtype, input: Call(ascending((300,), dtype), Tensor(shape, input), right=True))
      for dtype in DTYPES for other in DTYPES if other != dtype),
    sweep("scalar", dtype=FLOATS, value=[0.2, 1.7, 2049, math.nan], side=SIDES, call=scalar),
    sweep("scalar", dtype=INTEGERS, value=[6.5, -1, 300], call=scalar),

    # Values enough for the `cuda` backend's indices: in shared memory, and of cells.
    sweep("tree", shape=[(2**19 + 5,)], dtype=DTYPES, seq=[(1,), (1000,), (50001,), (10**6 + 3,)],
          values=["duplicates", "special"], side=SIDES, call=search, suite={"cuda": "full"}),
    sweep("tree", shape=[(2**19 - 1,), (2**19,)], dtype=MAIN, seq=[(50001,)], side=SIDES, call=with_nans_sought),
    sweep("tree-rows", shape=[(129, 4099), (600, 1025)], dtype=MAIN, columns=[1, 777], side=SIDES, suite=GPU_SIZED,
          call=lambda shape, dtype, columns, side: search(shape, dtype, (shape[0], columns), "special", side=side)),
    sweep("tree-rows", shape=[(129, 20001), (1100, 2049)], dtype=MAIN, columns=[777], side=SIDES, suite=GPU_SIZED,
          call=lambda shape, dtype, columns, side: search(shape, dtype, (shape[0], columns), "special", side=side)),
    # Values enough for the `triton` backend's buckets and cells too.
    sweep("tree", shape=[(2**20 + 5,)], dtype=[*MAIN, "int64"], seq=[(1000,), (3 * 10**6 + 1,)], values=["special"],
          side=SIDES, call=search, suite={"cuda": "full"}),
    sweep("tree-misaligned", shape=[(2**19,)], dtype=MAIN, out_int32=[True], suite=GPU_SIZED,
          call=lambda shape, dtype, out_int32: Call(ascending((50001,), dtype, layout="misaligned"),
                                                    Tensor(shape, dtype), out_int32=out_int32)),

    sweep("plain", shape=[(2**31 + 8,)], dtype=["int8"], seq=[(100,)], out_int32=[True], call=search,
          suite={"cuda": "full"}),
    sweep("long", shape=[(4096,)], seq=[(2**31 + 8,)], side=SIDES, suite="full",
          call=lambda shape, seq, side: Call(Tensor(seq, "uint8", arrange=steps), Tensor(shape, "uint8"), side=side)),
]

REFUSED = [
    drop_in("refused", shape=[(4,)], dtype=MAIN, seq=[(), (2, 4)], call=search, raises=RuntimeError),
    sweep("refused", shape=[(), (3, 4)], dtype=MAIN, seq=[(2, 4)], call=search, raises=RuntimeError),
    drop_in("refused", shape=[(4,)], dtype=["bool"], seq=[(4,)], call=search, raises=RuntimeError),
    drop_in("refused", shape=[(4,)], dtype=MAIN, seq=[(4,)], side=["left", "up"], right=[True], call=search,
            raises=RuntimeError),
    drop_in("refused-sorter-high", call=lambda: with_sorter([0, 1, 3]), raises=RuntimeError, suite="smoke"),
    drop_in("refused-sorter-low", call=lambda: with_sorter([0, -1, 2]), raises=RuntimeError),
    drop_in("refused-sorter-shape", call=lambda: with_sorter([0, 1]), raises=RuntimeError),
    drop_in("refused-sorter-dtype", call=lambda: with_sorter([0, 1, 2], "int32"), raises=RuntimeError),
    drop_in("refused-out", dtype=MAIN, out=["int32", "fp64"], raises=RuntimeError,
            call=lambda dtype, out: search((4,), dtype, (4,), out=Tensor((4,), out))),
    drop_in("refused-devices", raises=RuntimeError, suite={"cuda": "default"},
            call=lambda: Call(ascending((4,), "fp32"), Tensor((), "fp32", on_cpu=True))),
]

SPEED = [
    sweep("plain", shape=[(2**20,)], dtype=["fp32"], seq=[(256,), (2**16,), (2**20,)], call=search),
    sweep("plain", shape=[(2**20,)], dtype=["bf16", "int64"], seq=[(4096,)], call=search),
    sweep("data", shape=[(10**6,)], dtype=["fp32"], seq=[(50257,)], values=DATA, call=search),
    sweep("batched", shape=[(1024, 1024)], dtype=["fp32"], seq=[(1024, 1000)], call=search),
    sweep("sorter", shape=[(2**20,)], dtype=["fp32"], seq=[(2**16,)], call=through_sorter),

    sweep("plain", shape=[(2**24,)], dtype=["fp32"], seq=[(256,), (4096,), (2**16,), (2**20,), (2**26,)], call=search,
          suite=GPU_SIZED),
    # Lengths that are powers of two send torch's probes to the same cache sets, which flatters a rival.
    sweep("data", shape=[(15 * 10**6,)], dtype=["fp32"],
          seq=[(250,), (300,), (5000,), (50257,), (10**6,), (50 * 10**6,)],
          values=DATA, call=search, suite={"cuda": "default"}),
    sweep("kinds", shape=[MANY], dtype=["fp32"], seq=LENGTHS, values=DATA[1:], call=search, suite={"cuda": "default"}),
    sweep("kinds", shape=[MANY], dtype=["int64"], seq=LENGTHS, values=["range"], call=search,
          suite={"cuda": "default"}),
    sweep("kinds-clusters", shape=[MANY], dtype=["fp32"], seq=LENGTHS, call=in_clusters, suite={"cuda": "default"}),
    sweep("cdf", shape=[(10**6,)], dtype=["fp32"], seq=[(10**6,)], logits=[1, 3], call=sampling, suite=GPU_SIZED),
    sweep("cdf-rows", shape=[(64, 1)], dtype=["fp32"], seq=[(64, 128256)], call=sampling, suite=GPU_SIZED),
    sweep("short-rows", shape=[(65536, 128)], dtype=["fp32"], seq=[(65536, 64)], call=search, suite=GPU_SIZED),
    # Too few values for an index, and all of the blocks read one short sequence.
    sweep("bins", shape=[(10**5,), (3 * 10**5,), (5 * 10**5,)], dtype=["fp32"], seq=[(20,), (200,), (3000,)],
          call=search, suite={"cuda": "default"}),
    # Just enough values for the `cuda` backend to build cells.
    sweep("plain", shape=[(3 * 10**5,), (5 * 10**5,)], dtype=["fp32"], seq=[(10**6,)], call=search,
          suite={"cuda": "default"}),
    # So many keys that the number of cells is at its cap.
    sweep("plain", shape=[(3 * 10**7,)], dtype=["fp32"], seq=[(10**8,)], call=search, suite={"cuda": "default"}),
    sweep("data", shape=[(10**6,)], dtype=["fp32"], seq=[(10**6,)], values=DATA, call=search, suite=GPU_SIZED),
    sweep("data-sorter", shape=[(15 * 10**6,)], dtype=["fp32"], seq=[(10**6,)], values=DATA, call=through_sorter,
          suite={"cuda": "default"}),
    sweep("batched", shape=[(4096, 4096)], dtype=["fp32"], seq=[(4096, 1000)], call=search, suite=GPU_SIZED),
    sweep("sorter", shape=[(2**24,)], dtype=["fp32"], seq=[(2**20,)], call=through_sorter, suite=GPU_SIZED),
]
# fmt: on

OP = Op(
    reference=torch.searchsorted,
    kernel=searchsorted,
    backends=BACKENDS.names,
    prepare=FAST_PATH.prepare,
    precision="exact",
    sweeps=[*RIGHT, *REFUSED, *SPEED],
)
