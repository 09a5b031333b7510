"""The parts of a GPU that a script uses and a kernel's wrapper does not: timers, generators and a default device."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import triton.testing

from ..._compat.aten_overrides import FakeGpu, keep_replaced_kernels
from ..._compat.fake_gpu import redirect_default_device, torch_function_enabled
from ...calls.dispatch import tensors_in
from .card import Stream
from .placement import device_type, is_on_host
from .tensors import HostAndGpuTensors, numpy_on_host

_RealGenerator: Any = torch.Generator
_for_good = ExitStack()  # never closed


class _Event:
    """A fake `torch.cuda.Event`, which reads the host's clock."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.record()

    def record(self, stream: Any = None) -> None:
        self._at = time.perf_counter()

    def synchronize(self, stream: Any = None) -> None:
        """Does nothing, since no work is ever pending."""

    wait = synchronize

    def elapsed_time(self, end: "_Event") -> float:
        return 1e3 * (end._at - self._at)


class _CpuGeneratorType(type(torch.Generator)):  # type: ignore[misc]
    """The metaclass of a fake `torch.Generator`, which makes a CPU generator whatever device is asked for."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _RealGenerator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return _RealGenerator()


class _PhiloxGenerator:
    """A fake default CUDA generator, from whose state a kernel that draws random numbers takes its seed and offset."""

    def __init__(self) -> None:
        self.set_state(torch.zeros(16, dtype=torch.uint8))

    def get_state(self) -> torch.Tensor:
        return self._state.clone()

    def set_state(self, state: torch.Tensor) -> None:
        self._state = state.clone()


def install() -> None:
    """Fakes CUDA's events, streams, generators and tensors, and Triton's timers, for the rest of the process."""
    cuda: Any = torch.cuda
    cuda.Event, cuda.Stream, cuda.stream, cuda.default_generators = _Event, Stream, Stream, (_PhiloxGenerator(),)
    for name in ("reset_peak_memory_stats", "reset_max_memory_allocated", "init"):
        setattr(cuda, name, lambda device=None: None)
    cuda.nvtx.range_push = cuda.nvtx.range_pop = cuda.nvtx.mark = lambda *name: None
    torch.Generator = _CpuGeneratorType("Generator", (_RealGenerator,), {})  # type: ignore[misc]
    redirect_default_device(lambda device: "cpu" if device_type(device) == "cuda" else device)
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _time_one_call
    _for_good.enter_context(numpy_on_host())
    mode = HostAndGpuTensors().__enter__()

    @contextmanager
    def visible() -> Iterator[None]:
        with torch_function_enabled(), mode:
            yield

    keep_replaced_kernels(FakeGpu(lambda arguments: not all(map(is_on_host, tensors_in(arguments))), visible))


def _time_one_call(fn: Callable[[], Any], *args: Any, quantiles: Any = None, **kwargs: Any) -> Any:
    """Replaces Triton's `do_bench`: calls `fn` once, and returns the host's time in milliseconds."""
    start = _Event()
    fn()
    taken = start.elapsed_time(_Event())
    return [taken] * len(quantiles) if quantiles and len(quantiles) > 1 else taken
