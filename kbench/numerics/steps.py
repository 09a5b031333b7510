"""The steps that a quantised result may land on: those that the reference gives if it is nudged either way."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from .._compat.dispatch import is_mutable
from ..calls.inputs import Arguments
from ..calls.outputs import Outputs
from .decisions import AtDecisions, Survey, cast_limits
from .pieces import Run


class Nudge(NamedTuple):
    position: int  # among the operands
    leeway: torch.Tensor


def nudged_outputs(
    run: Run, fresh_inputs: Callable[[], Arguments], survey: Survey, leeway: Callable[[int], torch.Tensor]
) -> list[Outputs]:
    """Runs the reference twice, with each value that it quantises as low and as high as rounding could make it."""
    steps = {number: position for number, position in survey.positions.items() if number not in survey.selections}
    nudges = {number: Nudge(position, leeway(number)) for number, position in steps.items()}
    if not nudges:
        return []
    found = []
    for sign in (-1, 1):
        inputs = fresh_inputs()
        try:
            with _Nudged(nudges, sign):
                found.append(run(inputs))
        except (RuntimeError, IndexError):  # what it decided was a size or an index
            return []
    return found


class _Nudged(AtDecisions):
    def __init__(self, nudges: Mapping[int, Nudge], sign: int) -> None:
        super().__init__()
        self._nudges, self._sign = nudges, sign

    def decide(
        self, number: int, operands: list[int], operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if number not in self._nudges:
            return operator(*args, **kwargs)
        position, leeway = self._nudges[number]
        operand = args[position]
        moved = operand.add(leeway, alpha=self._sign)
        if limits := cast_limits(operator, args, kwargs):  # or it would wrap around, or become NaN
            moved = moved.clamp(operand.clamp(max=limits[0]), operand.clamp(min=limits[1]))
        if position == 0 and is_mutable(operator) and "out" not in kwargs:
            return operator(operand.copy_(moved), *args[1:], **kwargs)
        return operator(*args[:position], moved.to(operand.dtype), *args[position + 1 :], **kwargs)
