"""Calling CUDA C++ on the right GPU and its current stream."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from .torch_internals import current_gpu, current_stream, is_only_gpu

capability = cache(torch.cuda.get_device_capability)


def bind(function: Callable[..., object], device: torch.device, *fixed: Any) -> Callable[..., None]:
    """Calls `function(*tensors, *fixed, stream)`."""
    gpu, is_current = device.index, is_only_gpu()

    def call(*tensors: Any) -> None:
        if is_current or current_gpu() == gpu:
            function(*tensors, *fixed, current_stream(gpu))
        else:
            with torch.cuda.device(gpu):
                function(*tensors, *fixed, current_stream(gpu))

    return call
