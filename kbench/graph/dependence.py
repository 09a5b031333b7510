"""What depends on an input: the nodes that use it, the constants that it is tested for, the elements that matter."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from .nodes import Graph, Node, Storage, Value
from .operators import MOVES, is_arithmetic, is_pointwise, reads_no_element
from .replay import Replay, flattened

ORDERINGS = ("lt", "le", "gt", "ge")
PARTIAL_READS = {"index", "index_select", "gather", "take", "embedding", "_embedding_bag", "slice", "select"}

# The offsets from a constant at which a comparison with it changes its outcome.
_EDGES = {"eq": (0,), "ne": (0,), "lt": (-1, 0), "ge": (-1, 0), "gt": (0, 1), "le": (0, 1)}
_SPECIAL_INDEX = {"nll_loss_forward": "ignore_index", "nll_loss2d_forward": "ignore_index"}
# Their gradient reaches only the elements that won, although any other might have.
_SELECTIONS = {
    *("max", "min", "sort", "topk", "kthvalue", "median", "cummax", "cummin"),
    *("max_pool2d_with_indices", "max_pool3d_with_indices"),
}


def uses(graph: Graph, name: str) -> Iterator[tuple[Node, Value]]:
    """Yields each node that computes with an input, and the operand in which that arrives.

    Views, copies and casts of the input count as the input. So do elements of it that are gathered or concatenated.
    """
    copies: set[Storage] = {graph.inputs[name].storage}
    for node in graph.nodes:
        if node.is_view or reads_no_element(node):
            continue
        for operand in (each for each in node.operands if each.storage in copies):
            is_data = operand is node.operands[0] or node.name in ("cat", "stack")
            if is_data and node.name in (*MOVES, "_unsafe_view") and node.name not in ("abs", "neg", "where"):
                copies.update(each.storage for each in node.made)
            else:
                yield node, operand


def is_read_in_part(graph: Graph, name: str) -> bool:
    """Whether an input, or a view of it, is indexed or sliced, as a cache of pages or a table of embeddings is."""
    storage = graph.inputs[name].storage
    return any(x.name in PARTIAL_READS and x.operands and x.operands[0].storage is storage for x in graph.nodes)


def steers(graph: Graph, name: str) -> bool:
    """Whether Python read an input's elements, as `tolist` does, or they decided a shape."""
    return any(each.storage is graph.inputs[name].storage for each in graph.steering)


def tested_constants(graph: Graph, name: str) -> list[int]:
    """Returns the values that an integer input is tested for, such as -1 and 0 for `x >= 0`, or an `ignore_index`."""
    found: list[int] = []
    for node, operand in uses(graph, name):
        if node.name in _SPECIAL_INDEX and operand is node.args[1]:
            found.append(node.named[_SPECIAL_INDEX[node.name]])
        elif node.name in _EDGES and operand is node.args[0]:
            other = node.args[1]
            if type(other) is Value and other in graph.constants and other.numel == 1:
                other = graph.constants[other].item()
            if type(other) is int:
                found += [other + each for each in _EDGES[node.name]]
    return list(dict.fromkeys(found))


def reaching_elements(graph: Graph, inputs: Mapping[str, torch.Tensor], name: str) -> torch.Tensor:
    """Returns a mask of the elements of a float input that reach a float output.

    It sends NaN back through autograd. A product with zero passes that on, and only indexing and masking stop it. A
    mask that floats decide, as in `where(x > 0, x, 0)`, is taken as it is on these inputs.
    """
    leaf = inputs[name].detach().requires_grad_()
    same = {other: leaf for other, value in graph.inputs.items() if value is graph.inputs[name]}
    try:
        with torch.enable_grad():
            outputs = [x for x in _Connected().run(graph, {**inputs, **same}).values() if x.requires_grad]
            nans = [torch.full_like(each, torch.nan) for each in outputs]
            return torch.autograd.grad(outputs, leaf, nans, materialize_grads=True)[0].float().isnan()
    except RuntimeError:  # an operator has no derivative, so any element may count
        return torch.ones_like(leaf, dtype=torch.bool)


class _Connected(Replay):
    """A replay in which a `relu` or a `max` depends on every element of its operand, whatever their values."""

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        made = super().evaluate(node, args, kwargs)
        if not (node.name in _SELECTIONS or (is_pointwise(node) and is_arithmetic(node))) or node.written:
            return made
        first, *others = flattened(made)
        for operand in (each for each in args if isinstance(each, torch.Tensor) and each.requires_grad):
            zeros = 0 * operand.nan_to_num(0, 0, 0)
            first = first + (zeros.sum() if node.name in _SELECTIONS else zeros).to(first.dtype)
        return [first, *others] if others else first
