"""Runs a graph again, on the same inputs or on others of the same shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..calls.dispatch import UNINITIALISED, has_tag, is_plain
from .nodes import Graph, Node, Number, Storage, Value, per_graph


class Replay:
    """Runs a graph as it was recorded, and changes none of its inputs. Override `load` or `evaluate` to differ."""

    def load(self, value: Value, tensor: torch.Tensor) -> torch.Tensor:
        """Returns the tensor to use for an input or a constant. It must not write to `tensor`."""
        return tensor

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Returns the result of one node, given its arguments with real tensors."""
        try:
            made = node.call(args, kwargs)
        except RuntimeError:
            if node.name not in ("view", "_unsafe_view") or node.override:
                raise
            return args[0].reshape(args[1])  # its operand has other strides than in the recording
        if node.name in UNINITIALISED:  # or an old result in that memory could make an incomplete graph look right
            made.fill_(torch.nan) if made.is_floating_point() and made.itemsize > 1 else made.zero_()
        return made

    def run(self, graph: Graph, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Returns the graph's outputs by name. Each value is freed after its last use."""
        given = {**graph.constants, **{value: inputs[name] for name, value in graph.inputs.items()}}
        tensors = {each: self._loaded(graph, each, given[each]) for each in graph.sources}

        def real(argument: Any) -> Any:
            kind = type(argument)
            if kind is list:
                return [tensors[each] if type(each) is Value else each for each in argument]
            return (
                tensors[argument] if kind is Value else tensors[argument.value].item() if kind is Number else argument
            )

        restrided = _restrided(graph)
        for node, finished in zip(graph.nodes, graph.last_uses, strict=True):
            args = [tensors[each] if type(each) is Value else real(each) for each in node.args]
            kwargs = {name: real(each) for name, each in node.kwargs.items()} if node.kwargs else node.kwargs
            if node in restrided:  # the old view may have other names, which keep their geometry
                args[0] = args[0].detach()
            made = self.evaluate(node, args, kwargs)
            if isinstance(made, torch.Tensor):
                tensors[node.made[0]] = made
            else:
                tensors.update(each for each in zip(node.results, flattened(made), strict=False) if each[0])  # type: ignore[misc]
            del args, kwargs, made
            for each in finished:
                del tensors[each]
        return {name: tensors[each] for name, each in graph.outputs.items()}

    def _loaded(self, graph: Graph, value: Value, tensor: torch.Tensor) -> torch.Tensor:
        """Returns a source as `load` gives it, and copied if the graph writes it."""
        if keeps_geometry := value.storage in _addressed(graph) and is_plain(tensor):
            geometry = tensor.shape, tensor.stride(), tensor.storage_offset()
            tensor = tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)
        loaded = self.load(value, tensor)
        if loaded is tensor and value.storage in graph.written:
            loaded = tensor.clone()
        return loaded.as_strided(*geometry) if keeps_geometry else loaded


def flattened(result: Any) -> Sequence[Any]:
    """Returns an operator's results as one flat sequence."""
    if not isinstance(result, list | tuple):
        return (result,)
    return [item for each in result for item in (each if isinstance(each, list) else (each,))]


@per_graph
def _restrided(graph: Graph) -> set[Node]:
    """Returns the nodes that change a tensor's shape or strides in place, such as `squeeze_`."""
    return {node for node in graph.nodes if has_tag(node.operator, torch.Tag.inplace_view)}


@per_graph
def _addressed(graph: Graph) -> set[Storage]:
    """Returns the storages that a node reads by explicit strides, so that a copy must keep their layout."""
    return {node.operands[0].storage for node in graph.nodes if node.name == "as_strided"}
