"""Calls a kernel on a case's tensors without allocating them."""

from collections.abc import Callable
from typing import Any

import torch

from ...model import dtypes
from ...model.call import Tensor
from ...model.sweeps import Case
from ..inputs import Inputs
from ..invocation import invocations
from ..modules import with_state


def call_with_no_storage(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    case: Case,
    after_forward: Callable[[], None] = lambda: None,
) -> None:
    """`after_forward` is called only in a backward's case."""
    call = with_state(case, reference, kernel)
    with invocations(Inputs(call, {spec: _buffer(spec) for spec in call.tensors}), kernel) as (invocation,):
        invocation.forward()
        if case.backward:
            after_forward()
            outputs = invocation.differentiable_outputs()
            if incoming := {name: each.new_empty(each.shape) for name, each in outputs.items()}:
                invocation.backward(incoming)()


def _buffer(spec: Tensor) -> torch.Tensor:
    make = torch.zeros if spec.on_cpu else torch.empty
    device = "cpu" if spec.on_cpu else "meta"
    return make(spec.placement.buffer_elements, dtype=dtypes.to_torch(spec.dtype), device=device)
