"""Private functions of torch on tensors, streams and libraries.

Those on the path of every call are bound directly, since a wrapper would add to its cost. Where one of them is
missing, the slower public function takes its place.
"""

from collections.abc import Callable
from typing import Any

import torch

_C: Any = torch._C

# Returns the index of the current GPU.
current_gpu: Callable[[], int] = getattr(_C, "_cuda_getDevice", torch.cuda.current_device)

# Returns the driver's handle of a GPU's current stream.
current_stream: Callable[[int], int] = getattr(
    _C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)

# Raises the version counters of tensors that were written, so that autograd notices.
increment_versions: Callable[[tuple[torch.Tensor, ...]], None] = getattr(
    _C, "_increment_version", torch.autograd.graph.increment_version
)

# Whether a tensor is autograd's ZeroTensor, which has no memory.
is_zero_tensor: Callable[[torch.Tensor], bool] = torch.Tensor._is_zerotensor


def require_or_assume(condition: Any, message: Callable[[], str]) -> None:
    """Raises RuntimeError if a condition is false. One on symbolic sizes becomes an assertion in the traced graph."""
    torch._check(condition, message)


def probe_tensor() -> tuple[torch.Tensor, int]:
    """Returns an empty CPU tensor that no dispatch mode has seen, and the address of its `TensorImpl`."""
    with _C._DisableTorchDispatch():
        probe = torch.empty(0, device="cpu")
    return probe, probe._cdata


def unregister(library: torch.library.Library) -> None:
    """Removes all of a library's kernels from the dispatcher now, without waiting for garbage collection."""
    library._destroy()
