"""The steps that a quantised result may land on: those that the reference gives if it is nudged either way."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..calls.indices import require_valid_indices
from ..calls.outputs import Outputs
from ..graph import Node, Replay
from .decisions import SELECTIONS, Survey, cast_limits
from .simulation import Term


def nudged_outputs(term: Term, survey: Survey, leeway: Callable[[Node], torch.Tensor]) -> list[Outputs]:
    """Replays the reference twice, with each value that it quantises as low and as high as rounding could make it."""
    nudges = {node: (at, leeway(node)) for node, at in survey.positions.items() if node.name not in SELECTIONS}
    try:
        return [_Nudged(nudges, sign).run(*term) for sign in (-1, 1) if nudges]
    except (RuntimeError, IndexError):  # what it decided was a size or an index
        return []


class _Nudged(Replay):
    def __init__(self, nudges: Mapping[Node, tuple[int, torch.Tensor]], sign: int) -> None:
        """Takes for each decision the position of its operand, and how far to move that in the direction of `sign`."""
        self._nudges, self._sign = nudges, sign

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if node not in self._nudges:
            require_valid_indices(node.name, tuple(args))
            return super().evaluate(node, args, kwargs)
        position, leeway = self._nudges[node]
        operand = args[position]
        moved = operand.add(leeway, alpha=self._sign)
        if limits := cast_limits(node):  # or it would wrap around, or become NaN
            moved = moved.clamp(operand.clamp(max=limits[0]), operand.clamp(min=limits[1]))
        if position == 0 and node.written and "out" not in kwargs:
            return node.call([operand.copy_(moved), *args[1:]], kwargs)
        return node.call([*args[:position], moved.to(operand.dtype), *args[position + 1 :]], kwargs)
