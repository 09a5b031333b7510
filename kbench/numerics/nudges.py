"""The steps that a quantised result may land on: those that the reference gives if it is nudged either way.

One quantised output may feed another, as a block's fp8 scale feeds its fp4 values. The first is then pinned to the
kernel's own steps, as far as those are fair, and the second is judged against what follows from them.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from ..calls.indices import require_valid_indices
from ..calls.outputs import Outputs
from ..graph import Node, Replay
from . import elements
from .decisions import SELECTIONS, Survey, cast_limits
from .recording import copy_of
from .simulation import Term

_STEP = "the quantisation's own result"


def nudged_outputs(term: Term, survey: Survey, leeway: Callable[[Node], torch.Tensor]) -> list[Outputs]:
    """Replays the reference twice, with each value that it quantises as low and as high as rounding could make it."""
    nudges = {node: (at, leeway(node)) for node, at in survey.positions.items() if node.name not in SELECTIONS}
    try:
        return [_Nudged(nudges, sign).run(*term) for sign in (-1, 1) if nudges]
    except (RuntimeError, IndexError):  # what it decided was a size or an index
        return []


def pinned_steps(
    got: Outputs, term: Term, survey: Survey, leeway: Callable[[Node], torch.Tensor]
) -> dict[Node, torch.Tensor]:
    """Returns the result that the kernel chose for each quantisation that is an output and also feeds another."""
    steps = {node for node in survey.positions if node.name not in SELECTIONS and not node.written}
    behind = {name: steps.intersection(term.graph.behind([each])) for name, each in term.graph.outputs.items()}
    found = {}
    for name, (node, *more) in ((name, own) for name, own in behind.items() if own and name in got):
        if more or node.made[0].numel != got[name].numel() or sum(node in each for each in behind.values()) < 2:
            continue
        graph = term.graph.pruned([name])
        graph = replace(graph, outputs={**graph.outputs, _STEP: node.made[0]})
        runs = [Replay().run(graph, term.inputs)]
        if not elements.same_bits(runs[0][name], got[name]):
            runs += [
                _Nudged({node: (survey.positions[node], leeway(node))}, x).run(graph, term.inputs) for x in (-1, 1)
            ]
        chosen, is_matched = elements.bits(runs[0][_STEP]), torch.zeros_like(got[name], dtype=torch.bool)
        for run in reversed(runs):
            matches = elements.bits(run[name]) == elements.bits(got[name])
            chosen = elements.bits(run[_STEP]).where(matches.reshape(chosen.shape), chosen)
            is_matched |= matches
        result = chosen.view(node.made[0].dtype)
        pinned = Replay().run(graph.overriding({node: partial(copy_of, result)}), term.inputs)[name]
        # Elements are paired by their order, which a swizzled layout of scales breaks.
        if (elements.bits(pinned) == elements.bits(got[name]))[is_matched].all():
            found[node] = result
    return found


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
