"""Runs the reference, out of reach of what a kernel did to the process."""

import random
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from ..calls.indices import checked_indices
from ..calls.inputs import Inputs
from ..calls.memory import is_out_of_memory, skip_if_out_of_memory
from ..calls.torch_state import full_precision
from ..model.op import Op
from ..model.outcome import Cause
from ..model.stops import Skipped
from ..model.sweeps import Case
from .streams import synchronize

_RANDOM = "the reference draws random numbers, so there is no one answer to compare with"
NEEDS_JUDGE = f"{_RANDOM}; give it a judge=, or put a module in eval mode"


def run_reference(op: Op, case: Case, inputs: Inputs, device: torch.device, call: Callable[..., Any]) -> Any:
    """Returns `call(reference, inputs)`, or the exception that the table expects."""
    with skip_if_out_of_memory(device), full_precision(device):
        random_before = _random_state(device)
        try:
            with nullcontext() if op.kernel else checked_indices(inputs, always=bool(case.stress)):
                result = call(op.reference, inputs)
        except Exception as error:
            if not case.raises or is_out_of_memory(error):
                raise
            result = error.with_traceback(None)
        synchronize(device)
    if case.raises and not isinstance(result, case.raises):
        raise ValueError(f"the table expects {case.raises.__name__}, which the reference did not raise")
    if random_before != _random_state(device) and (case.backward or not op.judge):
        raise Skipped(Cause.RANDOM_REFERENCE, _RANDOM + "; a judge sees only the forward" * bool(op.judge))
    return result


def _random_state(device: torch.device) -> object:
    of_torch = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    of_numpy: Any = np.random.get_state()
    return [each.numpy().tobytes() for each in of_torch], of_numpy[1].tobytes(), of_numpy[2], random.getstate()
