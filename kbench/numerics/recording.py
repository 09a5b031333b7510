"""Gets a graph of a reference that is known to give the reference's own outputs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from ..calls.inputs import is_inexact
from ..calls.memory import is_out_of_memory
from ..calls.outputs import Outputs
from ..graph import Graph, Node, Replay, Value, record
from ..graph.operators import ATTENTION
from . import elements
from .winners import with_winners_of

Tensors = Mapping[str, torch.Tensor]


def recorded_graph(run: Callable[[], Outputs], inputs: Tensors, original: Tensors, expected: Outputs) -> Graph:
    """Records `run`, which calls the reference on `inputs`, and confirms by a replay that nothing is missing.

    `original` are the inputs as they were before that call. If the reference computes out of the dispatcher's sight,
    as a Triton kernel or a C++ extension does, the graph is `as_opaque`.
    """
    try:
        graph = record(run, inputs).pruned(expected)
        if all(value.shape == expected[name].shape for name, value in graph.outputs.items()):
            replayed = Replay().run(with_winners_of(graph, original, expected) or graph, original)
            if all(agree(replayed[name], each) for name, each in expected.items()):
                return graph
    except Exception as error:
        if is_out_of_memory(error):
            raise
    return as_opaque(original, expected)


def as_opaque(inputs: Tensors, outputs: Outputs) -> Graph:
    """Returns a graph with no nodes, whose outputs are constants that came from the inputs in some unknown way."""
    given, made = (
        {name: Value(tuple(x.shape), x.dtype, x.device) for name, x in each.items()} for each in (inputs, outputs)
    )
    constants = {made[name]: each for name, each in outputs.items()}
    return Graph(given, [], made, constants, set(constants))


def still_holds(graph: Graph, inputs: Tensors, expected: Outputs) -> bool:
    """Whether a graph that was recorded on other values gives exactly the reference's outputs on these."""

    def forms(tensors: Mapping[str, Any]) -> dict[str, object]:
        return {name: (tuple(each.shape), each.dtype, each.device) for name, each in tensors.items()}

    if (
        graph.steering
        or graph.opaque
        or forms(graph.inputs) != forms(inputs)
        or forms(graph.outputs) != forms(expected)
    ):
        return False
    with suppress(RuntimeError, IndexError):
        return elements.identical(Replay().run(graph, inputs), expected)
    return False


def agree(replayed: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether two runs agree within a few roundings. Atomic additions and other strides change the order of a sum."""
    if replayed.dtype != expected.dtype or replayed.shape != expected.shape:
        return False
    if elements.differing(replayed, expected) is None:
        return True
    if not is_inexact(expected):
        return False
    info, error, size = torch.finfo(expected.dtype), 0.0, 0.0
    for each in elements.windows(expected.shape):
        if not torch.equal(replayed[each].isfinite(), expected[each].isfinite()):
            return False
        wanted = expected[each].double().nan_to_num(0, 0, 0)
        error += float((replayed[each].double().nan_to_num(0, 0, 0) - wanted).square_().sum())
        size += float(wanted.abs().clamp_(min=info.tiny).square_().sum())
    return error <= ((2 if expected.itemsize == 2 else 128) * info.eps) ** 2 * size


def with_control_flow_pinned(graph: Graph, inputs: Tensors) -> Graph:
    """Returns the graph with every decision that steered the reference fixed as it went in the recording.

    In float64 a comparison may come out the other way, while the branches and shapes that followed from it are fixed.
    """
    deciding = {node for node in graph.behind(graph.steering) if _decides(node)} if graph.steering else set()
    if not deciding:
        return graph
    (keeper := _Keeper(deciding)).run(graph, inputs)
    pins = {
        node: partial(_gathered, node.named["dim"], made[1]) if node.made[0].is_float else partial(copy_of, made)
        for node, made in keeper.results.items()
    }
    return graph.overriding(pins)


def _decides(node: Node) -> bool:
    """Whether a node turns floats into integers or bools, as a comparison or `topk` does."""
    kinds = [each.is_float for each in node.made]
    is_plain = not (node.is_view or node.written or node.name in ATTENTION)
    has_indices = kinds == [True, False] and "dim" in node.named
    return is_plain and any(each.is_float for each in node.operands) and (kinds == [False] or has_indices)


class _Keeper(Replay):
    """Keeps a copy of the results of some nodes."""

    def __init__(self, nodes: set[Node]) -> None:
        self._nodes = nodes
        self.results: dict[Node, Any] = {}

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        made = super().evaluate(node, args, kwargs)
        if node in self._nodes:
            self.results[node] = made.clone() if isinstance(made, torch.Tensor) else [each.clone() for each in made]
        return made


def copy_of(result: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Stands for an operator whose result is fixed."""
    return result.clone()


def _gathered(dim: int, indices: torch.Tensor, source: torch.Tensor, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
    """Returns the values and indices of a selection such as `topk` or `max`, given its indices."""
    is_kept = indices.dim() == source.dim()
    return [source.gather(dim, indices if is_kept else indices.unsqueeze(dim)).view(indices.shape), indices.clone()]
