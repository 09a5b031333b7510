"""Measures how far rounding moves a reference that has no usable graph, by calling it on neighbouring inputs."""

from collections.abc import Callable, Collection
from itertools import cycle

import torch

from ..calls.inputs import Arguments
from ..calls.memory import is_out_of_memory
from ..calls.outputs import Outputs
from .rounding import stretches
from .structure import roundoff_of


def rerun_errors(
    run: Callable[[Arguments], Outputs],
    inputs: Arguments,
    drawn: Collection[str],
    expected: Outputs,
    roundoff: float,
    seed: int,
) -> Outputs:
    """Returns how far the float outputs move if the `drawn` inputs are rounded to `roundoff`, or none if `run` raises.

    `run` must leave its arguments alone. They stay what the table declares: random values of the same dtype, layout,
    range and order, each moved by about one ULP. The outputs' change is then scaled to `roundoff`.
    """
    chosen, factors = {id(inputs.tensors()[name]) for name in drawn}, cycle(stretches(seed))
    coarsest = max(roundoff_of(inputs.tensors()[name].dtype) for name in drawn)

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in chosen:
            return tensor
        # A grid of twice the spacing, or the cast back would undo it.
        factor, steps = next(factors), 1 / (2 * coarsest)
        fraction, exponent = (tensor.double() * factor).frexp()
        rounded = ((fraction * steps).round() / steps * exponent.double().exp2() / factor).clamp(
            tensor.min(), tensor.max()
        )
        is_fixed = ~rounded.isfinite() | (tensor == tensor.round()).all()  # whole numbers may be meant as such
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device).copy_(
            tensor.where(is_fixed, rounded)
        )

    try:
        outputs = run(inputs.changed(moved))
        return {
            name: (outputs[name].double() - x.double()) * (roundoff / (2 * coarsest)) for name, x in expected.items()
        }
    except Exception as error:
        if is_out_of_memory(error):
            raise
        return {}
