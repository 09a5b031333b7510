"""What timing needs of torch and Triton: narrow matrix products, FLOP formulas, allocation records and the L2 flush."""

import os
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FrameType

import torch


def bind_int8_matmul(a: torch.Tensor, b: torch.Tensor) -> Callable[[], object]:
    """Returns a function that computes `a @ b` for int8 matrices."""
    return partial(torch._int_mm, a, b)


def bind_fp8_matmul(a: torch.Tensor, b: torch.Tensor) -> Callable[[], object]:
    """Returns a function that computes `a @ b` for fp8 matrices, with scales of 1 and a bf16 result."""
    one = torch.ones((), device=a.device)
    return partial(torch._scaled_mm, a, b, one, one, out_dtype=torch.bfloat16)


def flop_formula(aten_name: str) -> Callable[..., int] | None:
    """Returns the function with which torch's `FlopCounterMode` counts an ATen operator's FLOPs, if it has one."""
    from torch.utils.flop_counter import flop_registry

    return flop_registry.get(getattr(torch.ops.aten, aten_name, None))


def record_cpu_allocations(call: Callable[[], object]) -> list[int]:
    """Runs `call`, and returns the bytes of each CPU allocation (positive) and release (negative), in order."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or Kineto prints, which would be quoted as a crash's output
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    events = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
    return [each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())]


def bind_l2_flush() -> Callable[[], object]:
    """Returns a function that flushes the GPU's L2 cache as Triton's `do_bench` does, by overwriting a buffer."""
    from triton.runtime import driver

    return partial(driver.active.clear_cache, driver.active.get_empty_cache_for_benchmark())


def demangled(symbol: str) -> str:
    """Returns the C++ name for a linker's symbol, or the symbol itself if it is not mangled."""
    return str(torch._C._demangle(symbol))


def custom_operator_name(function: BuiltinFunctionType, caller: FrameType) -> str:
    """Returns "library::name" if a builtin runs an operator of `torch.ops` that is not torch's own, or else ""."""
    package, _, library = (function.__module__ or "").rpartition(".")
    if package != "torch._ops" or library in ("aten", "prim", "prims", "profiler"):
        return ""
    return f"{library}::{function.__name__ or caller.f_locals['self'].overloadpacket.__name__}"
