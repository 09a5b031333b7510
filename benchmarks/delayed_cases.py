"""A Triton kernel of 3 µs and up, which waits before its work for as many steps as DELAY_STEPS says."""

import json
import os

import torch
import triton
import triton.language as tl

from kbench.spec import Op, sweep

_STEPS = json.loads(os.environ.get("DELAY_STEPS", "{}"))  # by shape
_PROGRAMS_PER_MULTIPROCESSOR = 4  # all run at once, so the wait adds to the time once


def _negate(x, out, length, steps, zero, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    for _ in range(steps):
        zero *= zero
    for start in range((tl.program_id(0) + zero) * BLOCK, length, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(out + at, -tl.load(x + at))


_kernel = triton.jit(_negate, do_not_specialize=["steps", "zero"])


def negate(x: torch.Tensor) -> torch.Tensor:
    out, programs = torch.empty_like(x), torch.cuda.get_device_properties().multi_processor_count
    _kernel[(_PROGRAMS_PER_MULTIPROCESSOR * programs,)](x, out, len(x), _STEPS.get(str(len(x)), 0), 0, 2048)
    return out


_SHAPES = [(millions * 2**20,) for millions in (1, 2, 4, 6, 10, 14, 64)]
NEGATE = Op(torch.neg, impls={"delayed": negate}, sweeps=[sweep("a", shape=_SHAPES)])
