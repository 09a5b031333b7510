"""The private parts of torch that must be patched or read to fake a GPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.utils import _device


def torch_function_enabled() -> AbstractContextManager[Any]:
    """Returns a context that enables `__torch_function__`, which torch disables inside `__torch_dispatch__`."""
    return torch._C._EnableTorchFunction()


def has_default_device() -> bool:
    """Whether `torch.set_default_device` or a `with torch.device(...)` block is in effect."""
    return _device.CURRENT_DEVICE is not None


def redirect_default_device(redirect: Callable[[Any], Any]) -> None:
    """Makes `torch.set_default_device(device)` and `with torch.device(device)` use `redirect(device)` instead."""
    context: Any = _device.DeviceContext
    original = context.__init__
    context.__init__ = lambda self, device: original(self, redirect(device))


def disable_device_guards() -> None:
    """Makes `torch.cuda.device`, and the guard that Inductor's code uses, do nothing."""
    guards: tuple[Any, ...] = (torch.cuda.device, torch.cuda._DeviceGuard)
    for guard in guards:
        guard.__init__ = lambda self, device: None
        guard.__enter__ = nullcontext().__enter__
        guard.__exit__ = nullcontext().__exit__


def stub_raw_cuda_calls(gpu: torch.device) -> None:
    """Replaces the C functions from which fast launch paths get the device, the stream and empty CUDA tensors."""

    def empty_strided(shape: Any, strides: Any, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=gpu)

    native: Any = torch._C
    native._cuda_getDevice = lambda: gpu.index
    native._cuda_getCurrentRawStream = lambda index: 0
    native._dynamo.guards._empty_strided_cuda = empty_strided


def wrap_backward(context: Callable[[], AbstractContextManager[Any]]) -> None:
    """Makes the autograd engine run every backward pass inside `context()`."""
    autograd: Any = torch.autograd
    original = autograd._engine_run_backward

    def run_backward(*args: Any, **kwargs: Any) -> Any:
        with context():
            return original(*args, **kwargs)

    autograd._engine_run_backward = run_backward
