"""Makes `torch.cuda` and Triton's driver answer for the target GPU."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch

from ...model.targets import Target
from .tensors import GPU, FakeTensors, knows_better


class FakeDriver:
    """It has no timer, so that no made-up time can reach a tuner's cache."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.utils = SimpleNamespace(get_device_properties=self._properties)

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        name, warp = self.target.name, self.target.warp
        return GPUTarget("hip", name, warp) if self.target.is_amd else GPUTarget("cuda", int(name[3:]), warp)

    def get_current_device(self) -> int:
        return 0

    def set_current_device(self, device: int) -> None:
        """There is only one."""

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return self.target.capability

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return GPU

    def _properties(self, device: int) -> dict[str, int]:
        return {
            "max_shared_mem": self.target.shared_bytes,
            "multiprocessor_count": self.target.multiprocessors,
            "max_num_regs": 2**16,
            "max_threads_per_sm": 2048,
            "warpSize": self.target.warp,
        }


def install(driver: FakeDriver) -> None:
    """For the rest of the process. The card counts as available only while fake tensors are entered."""
    import triton

    triton.runtime.driver.set_active(driver)
    target = driver.target
    answers = {
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "current_device": 0,
        "set_device": None,
        "synchronize": None,
        "get_device_name": target.model,
        "get_device_capability": target.capability,
        "get_device_properties": _properties(target),
        "mem_get_info": (target.memory_bytes, target.memory_bytes),
        "current_stream": Stream(),
        "default_stream": Stream(),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _answering(getattr(torch.cuda, name), answer, lambda: True))
    for name, answer in {"is_available": True, "device_count": 1}.items():
        setattr(torch.cuda, name, _answering(getattr(torch.cuda, name), answer, lambda: bool(FakeTensors.entered)))
    for guard in (torch.cuda.device, torch.cuda._DeviceGuard):
        for name in ("__enter__", "__exit__"):
            setattr(guard, name, getattr(nullcontext(), name))
        guard.__init__ = lambda self, device: None  # type: ignore[method-assign]

    private: Any = torch._C  # what fast launch paths call
    private._cuda_getDevice, private._cuda_getCurrentRawStream = lambda: 0, lambda gpu: 0
    private._dynamo.guards._empty_strided_cuda = lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=GPU
    )
    _keep_fake_tensors_in_backward()


class Stream(nullcontext):  # type: ignore[type-arg]
    """Work is done by the time that its call returns, so there is never anything to wait for."""

    cuda_stream, device = 0, GPU

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(self)

    def synchronize(self, *other: Any) -> None:
        """Returns at once."""

    wait_stream = wait_event = record_event = synchronize


def _properties(target: Target) -> SimpleNamespace:
    major, minor = target.capability
    return SimpleNamespace(
        name=target.model,
        major=major,
        minor=minor,
        gcnArchName=target.name,
        warp_size=target.warp,
        multi_processor_count=target.multiprocessors,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_block=target.shared_bytes if target.is_amd else 48 * 1024,
        shared_memory_per_multiprocessor=target.shared_bytes + 1024 * (not target.is_amd),  # CUDA keeps 1 KiB a block
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=2**16,
        total_memory=target.memory_bytes,
        L2_cache_size=target.l2_bytes,
        is_integrated=0,
        is_multi_gpu_board=0,
    )


def _answering(real: Callable[..., Any], answer: object, applies: Callable[[], bool]) -> Callable[..., Any]:
    def ask(*args: Any, **kwargs: Any) -> Any:
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return answer if applies() and not knows_better(asker) else real(*args, **kwargs)

    return ask


def _keep_fake_tensors_in_backward() -> None:
    """torch takes a mode off while it handles `backward`, and with it for every launch in there."""
    autograd: Any = torch.autograd
    run = autograd._engine_run_backward

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        with FakeTensors.entered[-1] if FakeTensors.entered else nullcontext():
            return run(*args, **kwargs)

    autograd._engine_run_backward = run_backward
