"""Checks `kernel_us` against torch.profiler, from 1 µs to 1 ms. Needs a GPU. Exits 1 if any is off by 3% and 0.2 µs."""

import sys
from collections.abc import Callable
from functools import partial
from statistics import median

import torch

import kbench
from kbench.spec import Call, Op, Tensor, sweep

_MAX_ERROR_FRACTION, _MAX_ERROR_US = 0.03, 0.2  # about what a kernel time varies by between processes
_CALLS = 30

NEG = Op(torch.neg, sweeps=[sweep("a", shape=[(2**power,) for power in (4, 16, 20, 22, 24, 26, 29)])])
MM = Op(
    reference=torch.mm,
    sweeps=[
        sweep(
            "a",
            shape=[(side, side) for side in (256, 1024, 4096)],
            dtype=["bf16"],
            call=lambda shape, dtype: Call(Tensor(shape, dtype), Tensor(shape, dtype)),
        )
    ],
)


def agrees(measured_us: float, profiler_us: float) -> bool:
    return abs(measured_us - profiler_us) <= max(_MAX_ERROR_US, _MAX_ERROR_FRACTION * profiler_us)


def profiled_us(call: Callable[[], object]) -> list[float]:
    """Returns the median time of each launch of a call, by torch.profiler and on a cold L2 cache."""
    flushed = torch.zeros(2**26, device="cuda")

    def times(function: Callable[[], object]) -> list[float]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            for _ in range(_CALLS):
                flushed.sum()
                function()
                torch.cuda.synchronize()
        events = (each for each in trace.events() if each.device_type.name == "CUDA")
        in_order = [each.device_time for each in sorted(events, key=lambda each: each.time_range.start)]
        launches = len(in_order) // _CALLS
        return [median(in_order[at::launches]) for at in range(launches)]

    call()
    return times(call)[len(times(lambda: None)) :]


def _torchs_call(op: str, shape: list[int]) -> Callable[[], object]:
    x, y = (torch.randn(shape, device="cuda") for _ in range(2))
    return partial(torch.neg, x) if op == "neg" else partial(torch.mm, x.bfloat16(), y.bfloat16())


def main() -> int:
    rows, missed = kbench.run(cases=__file__, backend="torch"), 0
    print(f"{rows.hardware[0]}, torch {rows.torch[0]}\n{'case':26} time_us kernel_us  profiler  TFLOP/s roofline")
    for row in rows.to_dict("records"):
        expected = profiled_us(_torchs_call(row["op"], list(map(int, row["shape"].split("x")))))[-1]
        is_close = agrees(row["kernel_us"], expected)
        missed += not is_close
        figures = f"{row['time_us']:7.2f} {row['kernel_us']:9.2f} {expected:9.2f} {row['tflops']:8.1f}"
        print(f"{row['op']:4}{row['case']:22} {figures} {row['roofline_share']:8.0%}{'' if is_close else '  MISSED'}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
