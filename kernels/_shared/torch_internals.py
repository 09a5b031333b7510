"""The private parts of torch that make a call cheap. Where one is missing, the slower public way is taken."""

from collections.abc import Callable
from typing import Any

import torch

_C: Any = torch._C

current_gpu: Callable[[], int] = getattr(_C, "_cuda_getDevice", torch.cuda.current_device)
current_stream: Callable[[int], int] = getattr(
    _C, "_cuda_getCurrentRawStream", lambda gpu: torch.cuda.current_stream(gpu).cuda_stream
)
increment_versions: Callable[[tuple[torch.Tensor, ...]], None] = getattr(
    _C, "_increment_version", torch.autograd.graph.increment_version
)
