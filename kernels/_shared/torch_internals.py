"""The private parts of torch that make a repeated call cheap. Where one is missing, the slower public way is taken."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from .strides import Dims

_C: Any = torch._C
_GUARDS = getattr(getattr(_C, "_dynamo", None), "guards", None)

COMPARES_METADATA = hasattr(_GUARDS, "TensorGuards")

dispatch_modes: Callable[[], int] = _C._len_torch_dispatch_stack
current_gpu: Callable[[], int] = getattr(_C, "_cuda_getDevice", torch.cuda.current_device)
current_stream: Callable[[int], int] = getattr(
    _C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)
increment_versions: Callable[[tuple[torch.Tensor, ...]], None] = getattr(
    _C, "_increment_version", torch.autograd.graph.increment_version
)


@cache
def is_only_gpu() -> bool:
    """Then nobody need ask which one is current."""
    return bool(torch.cuda.device_count() == 1)


def same_metadata(model: torch.Tensor) -> Callable[[Any], bool]:
    """Compares class, dtype, device, shape, strides, `requires_grad` and dispatch keys. It misses some dispatch modes.

    The test aborts the process on a tensor without strides: first rule out nested ones and those with no storage.
    """
    assert _GUARDS
    guard = _GUARDS.TensorGuards(
        model, dynamic_dims_sizes=[list(model.shape)], dynamic_dims_strides=[list(model.stride())]
    )
    check: Callable[[Any], bool] = guard.check
    return check


def allocator(shape: Dims, strides: Dims, dtype: torch.dtype, device: torch.device) -> Callable[[], torch.Tensor]:
    """`torch.empty_strided`, which skips the dispatcher unless a dispatch mode is listening now."""
    public = partial(torch.empty_strided, shape, strides, dtype=dtype, device=device)
    direct = getattr(_GUARDS, f"_empty_strided_{device.type}", None)
    if direct is None or dispatch_modes():
        return public
    here: Callable[[], torch.Tensor] = partial(direct, tuple(shape), tuple(strides), dtype)
    index = device.index
    return here if device.type == "cpu" or is_only_gpu() else lambda: here() if current_gpu() == index else public()
