"""The arithmetic that a call must do, and the speed at which this machine was seen to multiply matrices."""

import re
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch

from ..calls.dispatch import OperatorHook, name_of
from ..calls.invocation import synchronize
from ..calls.torch_state import full_precision
from ..model import dtypes
from ..model.timer import TimedCall
from .ceiling import CEILINGS, cpu_margin

_LONG_ENOUGH_S = {"cuda": 1e-3, "cpu": 1e-2}
_LEAST_SIDE = {"cuda": 4096, "cpu": 256}  # on a GPU that is shared, any call may wait that long
_SIDES = [2**power for power in range(8, 15)]
_GPU_MARGIN = 2.5  # a kernel may work in a narrower dtype, or be credited with the masked half of causal attention


class _Counter(OperatorHook):
    """With the formulas of torch's FlopCounterMode, which itself would import the compiler into every worker."""

    total = 0

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, name = operator(*args, **kwargs), name_of(operator)
        if re.search("mm|conv|attention", name):
            from torch.utils.flop_counter import flop_registry

            # There is none for the CPU's attention, whose first arguments are those of a GPU's.
            if formula := flop_registry.get(getattr(torch.ops.aten, name.replace("_for_cpu", ""), None)):
                # A formula does not take every call that its operator does.
                with suppress(AssertionError, TypeError, ValueError):
                    self.total += formula(*args, **kwargs, out_val=result)
        return result


def count_flops(control: TimedCall) -> int | None:
    """Those of its matrix products, convolutions and attention."""
    control.prepare()
    with _Counter() as counter:
        control.run()
    return int(counter.total) or None


def peak_tflops(device: torch.device, dtype: str, in_tf32: bool = False) -> float | None:
    """None for a dtype that torch does not multiply here."""
    if device.type == "cpu" and dtype in ("bf16", "fp16"):  # many have no instructions for these, and use fp32's
        return max(_measured(device, each, False) for each in (dtype, "fp32"))
    return _measured(device, dtype, in_tf32 and dtype == "fp32" and device.type == "cuda") or None


def least_us(device: torch.device, dtype: str, flops: int, control_us: float) -> float:
    """No kernel does so much arithmetic in less, by a margin that no noise explains."""
    if not (peak := peak_tflops(device, dtype, in_tf32=True)):
        return 0
    margin = _GPU_MARGIN if device.type == "cuda" else cpu_margin()
    # torch's own time counts too, lest a wrong count or a disturbed peak accuse the kernel.
    return min(flops / peak / 1e6, control_us) / margin


def forget_peaks(device: torch.device) -> None:
    for name in [each for each in CEILINGS if each.startswith(f"{device} ")]:
        del CEILINGS[name]


def _measured(device: torch.device, dtype: str, in_tf32: bool) -> float:
    known = CEILINGS.setdefault(f"{device} {'tf32' if in_tf32 else dtype}", {})
    if not known:
        known[0] = 0
        with full_precision(device), suppress(RuntimeError, KeyError), ExitStack() as undo:  # no such product here
            if in_tf32:
                torch.set_float32_matmul_precision("high")
                undo.callback(torch.set_float32_matmul_precision, "highest")
            for side in _SIDES:
                multiply = _product(side, dtypes.to_torch(dtype), device)
                seconds = min(seconds_of(multiply, device) for _ in range(4))
                known[side] = 2 * side**3 / seconds / 1e12
                if seconds > _LONG_ENOUGH_S[device.type] and side >= _LEAST_SIDE[device.type]:
                    break
    return max(known.values())


def _product(side: int, dtype: torch.dtype, device: torch.device) -> Callable[[], object]:
    """On random values, since zeros draw less power and so run at a higher clock."""
    a, b = torch.randn(2, side, side, device=device, generator=torch.Generator(device)).mul(4).to(dtype)
    if dtype is torch.int8:
        return partial(torch._int_mm, a, b.t())
    if dtype.is_floating_point and dtype.itemsize == 1:
        one = torch.ones((), device=device)
        return partial(torch._scaled_mm, a, b.t(), one, one, out_dtype=torch.bfloat16)
    return partial(torch.mm, a, b.t())


def seconds_of(call: Callable[[], object], device: torch.device) -> float:
    synchronize(device)
    began = time.perf_counter()
    call()
    synchronize(device)
    return time.perf_counter() - began
