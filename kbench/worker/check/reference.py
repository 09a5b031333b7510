"""Runs the reference, out of reach of what a kernel did to the process."""

from collections.abc import Callable
from typing import Any

import torch

from ...model.outcome import Cause
from ...model.stops import Skipped
from ..inputs import Inputs
from ..memory import is_out_of_memory, skip_if_out_of_memory
from ..torch_state import full_precision
from .streams import synchronize


def run_reference(
    reference: Callable[..., Any], inputs: Inputs, device: torch.device, raises: type[Exception] | None
) -> Any:
    """Returns its result, or the exception that the table expects."""
    with skip_if_out_of_memory(device), full_precision(device):
        random_before = _random_state(device)
        try:
            result = inputs.apply(reference)
        except Exception as error:
            if not raises or is_out_of_memory(error):
                raise
            result = error.with_traceback(None)
        synchronize(device)
    if raises and not isinstance(result, raises):
        raise ValueError(f"the table expects {raises.__name__}, which the reference did not raise")
    if not torch.equal(random_before, _random_state(device)):
        raise Skipped(
            Cause.RANDOM_REFERENCE, "the reference draws random numbers, so there is no one answer to compare with"
        )
    return result


def _random_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()
