"""The memory that it takes to check a case, told before anything is allocated."""

from collections.abc import Callable
from typing import Any

import torch

from ..calls.inputs import Inputs
from ..calls.invocation import invoke
from ..calls.outputs import returned
from ..model import dtypes
from ..model.sweeps import Case
from ..numerics import elements

_COPIES = 2.25  # of a call's tensors: the kernel's, the reference's, and the piece that is being compared
_WORTH_ASKING = 2**28  # bytes; the first call on meta tensors takes a second


def bytes_to_check(case: Case, reference: Callable[..., Any]) -> int:
    """The temporaries of the reference and of the kernel are not known, and not counted."""
    tensors = case.call.tensors
    inputs = sum(each.buffer_bytes for each in tensors)
    results = case.elements * max((dtypes.itemsize(each.dtype) for each in tensors), default=0)
    if results > _WORTH_ASKING:
        results = _result_bytes(case, reference) or results
    is_incomplete = case.backward and not case.call.parts.incoming
    gradients = sum(each.buffer_bytes for each in tensors if each.requires_grad) * is_incomplete
    return int(_COPIES * (inputs + results + gradients))


def _result_bytes(case: Case, reference: Callable[..., Any]) -> int | None:
    """None for a reference that needs real values."""
    buffers = {
        spec: torch.empty(spec.placement.buffer_elements, dtype=dtypes.to_torch(spec.dtype), device="meta")
        for spec in case.call.tensors
    }
    try:
        inputs = Inputs(case.call, buffers)
        results = [each for each in returned(invoke(reference, inputs)).values() if torch.is_tensor(each)]
    except Exception:
        return None
    given = {id(each) for each in inputs.tensors().values()}
    return 1 + sum(elements.distinct_bytes(each) for each in results if id(each) not in given)
