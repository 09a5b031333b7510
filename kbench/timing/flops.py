"""The compute side of the roofline: measures the device's peak matmul rate, and checks a time against it."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import torch

from .._compat.runtime import stall_current_stream
from .._compat.timing import bind_fp8_matmul, bind_int8_matmul
from ..calls.invocation import invoke, synchronize
from ..calls.torch_state import full_precision
from ..check.fixture import Fixture
from ..model import dtypes
from ..model.outcome import Cause
from ..model.stops import WrongResult
from .ceiling import CEILINGS, cpu_margin

# The peak is measured on square matrices that double until one product is long enough to hide its launch.
_STALL_CYCLES = 10**6  # long enough for the host to queue a product
_MATRIX_SIDES = [2**power for power in range(8, 15)]
_MIN_MATMUL_S = {"cuda": 1e-3, "cpu": 1e-2}
_MIN_MATRIX_SIDE = {"cuda": 4096, "cpu": 256}  # on a shared GPU, even a small product may wait for a millisecond

# A kernel is suspect if it beats the peak by this factor.
_GPU_MARGIN = 2.5  # a kernel may work in a narrower dtype
_UNSEEN_DRAWS = (11, 13, 15)  # numbers of input draws that the check has not used


def peak_tflops(device: torch.device, dtype: str, in_tf32: bool = False) -> float | None:
    """Returns the best TFLOP/s of torch's matrix product in a dtype, or None if the device has no such product."""
    if dtype in dtypes.MICROSCALING:  # torch has no plain product of these, and a cast to fp4 is fatal on a GPU
        return None
    if device.type == "cpu" and dtype in ("bf16", "fp16"):  # many have no instructions for these, and use fp32's
        return max(_measured_tflops(device, each, False) for each in (dtype, "fp32"))
    return _measured_tflops(device, dtype, in_tf32 and dtype == "fp32" and device.type == "cuda") or None


def possible_flops(fixture: Fixture, flops: int, is_stated: bool, time_us: float, control_us: float) -> int | None:
    """Returns `flops` if the device can do that many in `time_us`, or None if the kernel has a cheaper algorithm.

    Raises `WrongResult` if the time is too short and either the table stated the FLOPs or the kernel memoises.
    """
    device, dtype = fixture.device, fixture.case.dtype
    if is_possible(device, dtype, flops, time_us, control_us):
        return flops
    min_us = _min_time_us(device, dtype, flops, control_us)
    if is_stated or all(_is_memoised(fixture, draw, min_us) for draw in _UNSEEN_DRAWS):
        taken = f"{flops / 1e9:,.2f} GFLOP in {time_us:,.1f} \N{MICRO SIGN}s"
        peak = peak_tflops(device, dtype, in_tf32=True)
        rates = f"{flops / time_us / 1e6:,.1f} TFLOP/s, on a machine that reaches {peak:,.2f}"
        raise WrongResult(Cause.IMPOSSIBLY_FAST, f"{taken} is {rates}; the timed calls skipped the work")
    return None


def is_possible(device: torch.device, dtype: str, flops: int, time_us: float, control_us: float) -> bool:
    """Whether the device could do `flops` in `time_us`, by a wide margin."""
    if time_us < _min_time_us(device, dtype, flops, control_us):
        _forget_peaks(device)  # they may have been measured on a busy machine
    return time_us >= _min_time_us(device, dtype, flops, control_us)


def _is_memoised(fixture: Fixture, draw: int, min_us: float) -> bool:
    """Detects memoisation: True if fresh inputs take over twice as long as repeated ones, and `min_us` longer."""
    values, inputs, times = fixture.values(draw), fixture.guarded.inputs, []
    for _ in range(2):
        inputs.refill(values)
        times.append(1e6 * _synchronized_seconds(partial(invoke, fixture.kernel, inputs), fixture.device))
    fresh_us, repeated_us = times
    return fresh_us > repeated_us + max(repeated_us, min_us)


def _min_time_us(device: torch.device, dtype: str, flops: int, control_us: float) -> float:
    """Returns a generous lower bound on the time that the device needs for `flops`."""
    if not (peak := peak_tflops(device, dtype, in_tf32=True)):
        return 0
    margin = _GPU_MARGIN if device.type == "cuda" else cpu_margin()
    # The control's time counts too, so that a wrong count or a disturbed peak cannot fail the kernel.
    return min(flops / peak / 1e6, control_us) / margin


def _forget_peaks(device: torch.device) -> None:
    for name in [each for each in CEILINGS if each.startswith(f"{device} ")]:
        del CEILINGS[name]


def _measured_tflops(device: torch.device, dtype: str, in_tf32: bool) -> float:
    """Returns the peak TFLOP/s of a dtype, or 0 if it has no matrix product. It is measured on first use."""
    known = CEILINGS.setdefault(f"{device} {'tf32' if in_tf32 else dtype}", {})
    if not known:
        known[0] = 0
        with full_precision(device), suppress(RuntimeError, KeyError), ExitStack() as undo:  # no such product here
            if in_tf32:
                torch.set_float32_matmul_precision("high")
                undo.callback(torch.set_float32_matmul_precision, "highest")
            for side in _MATRIX_SIDES:
                multiply = _bind_matmul(side, dtypes.to_torch(dtype), device)
                seconds = min(_device_seconds(multiply, device) for _ in range(4))
                known[side] = 2 * side**3 / seconds / 1e12
                if seconds > _MIN_MATMUL_S[device.type] and side >= _MIN_MATRIX_SIDE[device.type]:
                    break
    return max(known.values())


def _bind_matmul(side: int, dtype: torch.dtype, device: torch.device) -> Callable[[], object]:
    """Returns a function that multiplies two random square matrices."""
    # Zeros would draw less power, and so run at a higher clock.
    a, b = torch.randn(2, side, side, device=device, generator=torch.Generator(device)).mul(4).to(dtype)
    if dtype is torch.int8:
        return bind_int8_matmul(a, b.t())
    if dtype.is_floating_point and dtype.itemsize == 1:
        return bind_fp8_matmul(a, b.t())
    return partial(torch.mm, a, b.t())


def _device_seconds(call: Callable[[], object], device: torch.device) -> float:
    """Times one call on a rested device. On a GPU that leaves out the launch, as a kernel time does."""
    if device.type != "cuda":
        return _synchronized_seconds(call, device)
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    stall_current_stream(_STALL_CYCLES)
    began.record()
    call()
    ended.record()
    ended.synchronize()
    return float(began.elapsed_time(ended)) / 1e3


def _synchronized_seconds(call: Callable[[], object], device: torch.device) -> float:
    synchronize(device)
    began = time.perf_counter()
    call()
    synchronize(device)
    return time.perf_counter() - began
