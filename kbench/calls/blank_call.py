"""Calls a kernel on tensors of a case's sizes that cost nothing to make, to see what it launches."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from ..model import dtypes
from ..model.call import Tensor
from ..model.op import made_for
from ..model.sweeps import Case
from .inputs import Inputs
from .invocation import invocations
from .modules import with_state


def no_storage(spec: Tensor) -> torch.Tensor:
    """Returns a tensor's buffer on the meta device, or as untouched zeros if it must stay on the CPU."""
    if spec.on_cpu:
        return untouched_zeros(spec)
    return torch.empty(spec.placement.buffer_elements, dtype=dtypes.to_torch(spec.dtype), device="meta")


def untouched_zeros(spec: Tensor) -> torch.Tensor:
    """Returns a tensor's buffer as NumPy's zeros, which unlike torch's take no memory until they are written."""
    dtype, elements = dtypes.to_torch(spec.dtype), spec.placement.buffer_elements
    return torch.from_numpy(np.zeros((elements + 1) * dtype.itemsize, np.uint8)).view(dtype)[:elements]


def blank_call(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    case: Case,
    buffer: Callable[[Tensor], torch.Tensor] = no_storage,
    after_forward: Callable[[], None] = lambda: None,
) -> None:
    """Calls the kernel once, on buffers that `buffer` makes, and discards the result.

    For a backward's case, it then calls `after_forward` and runs the backward.
    """
    device = "meta" if buffer is no_storage else "cpu"
    reference, kernel = (made_for(each, case, torch.device(device), 0) for each in (reference, kernel))
    call = with_state(case, reference, kernel)
    with invocations(Inputs(call, {spec: buffer(spec) for spec in call.tensors}), kernel) as (invocation,):
        invocation.forward()
        if case.backward:
            after_forward()
            outputs = invocation.differentiable_outputs()
            if incoming := {name: each.new_empty(each.shape) for name, each in outputs.items()}:
                invocation.backward(incoming)()
