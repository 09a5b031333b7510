"""Replays a reference's graph in float64, whatever dtypes it was recorded in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from .._compat.dispatch import named_arguments
from ..calls.indices import require_valid_indices
from ..calls.memory import is_out_of_memory
from ..graph import Graph, Node, Replay, Value, per_graph
from ..graph.inline import wide_dtype
from ..graph.nodes import is_float_dtype
from ..graph.operators import ATTENTION, is_pointwise
from ..model import nested
from .attention import as_textbook_attention

_WIDE = (torch.float64, torch.complex128)


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(wide_dtype(tensor.dtype))


@per_graph
def in_float64(graph: Graph) -> Graph:
    """Returns the graph with float64 for every float dtype that it names.

    A cast to fp8 still rounds, as one to integers does, since that is what a quantiser is for. Each `Value` keeps its
    recorded dtype.
    """
    return replace(graph, nodes=list(map(_widened_node, graph.nodes)))


class InFloat64(Replay):
    """Replays a graph from `in_float64`. An operator that has no float64 kernel runs in its recorded dtypes."""

    def __init__(self, graph: Graph) -> None:
        self.has_narrow_steps = False
        self._computed_indices = _with_computed_indices(graph)

    def load(self, value: Value, tensor: torch.Tensor) -> torch.Tensor:
        return widened(tensor) if value.is_float else tensor

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if node in self._computed_indices:  # a float may now round to an index that is out of range
            require_valid_indices(node.name, tuple(args))
        try:
            return super().evaluate(node, args, kwargs)
        except RuntimeError as error:
            if is_out_of_memory(error) or node.written:
                raise
        made = _in_recorded_dtypes(node, *args, **kwargs)
        self.has_narrow_steps = True
        return nested.replace_leaves(made, self.of_unknown_error)

    def of_unknown_error(self, result: Any) -> Any:
        """Returns a result that was computed in a narrow dtype, in the form in which the replay goes on with it."""
        return result


def _widened_node(node: Node) -> Node:
    if not any(each.is_float for each in (*node.operands, *node.made)) or (node.is_view and not _reads_bits(node)):
        return node
    if node.name in ATTENTION:
        return as_textbook_attention(node)
    wide = node
    if node.kwargs or any(type(each) is torch.dtype for each in node.args):
        wide = node.mapped(lambda x: wide_dtype(x) if type(x) is torch.dtype and is_float_dtype(x) else x)
    if node.override:
        return replace(wide, override=partial(_then_widened, node.override))
    if special := _special_function(node):
        return replace(node, override=special)
    if node.name in ("_softmax", "_log_softmax"):
        return replace(wide, args=[*node.args[:2], False])  # half_to_float
    if node.name == "_fused_rms_norm" and node.named["eps"] is None:
        eps = torch.finfo(torch.promote_types(node.operands[0].dtype, torch.float32)).eps
        return replace(wide, args=[node.named[each] for each in ("input", "normalized_shape", "weight")] + [eps])
    if any(each.is_float for each in node.operands):
        return wide
    # With no float operand, torch gives its default dtype.
    if "dtype" in node.named and not any(type(each) is torch.dtype for each in node.args):
        return replace(wide, kwargs={**wide.kwargs, "dtype": wide_dtype(node.made[0].dtype)})
    return replace(wide, override=partial(_from_integers if is_pointwise(node) else _then_widened, node.operator))


def _special_function(node: Node) -> Callable[..., Any] | None:
    """Returns the float64 form of an operator for which other dtypes are not enough, or None."""
    if _reads_bits(node):
        return partial(_in_recorded_dtypes, node)
    if node.name in ("_to_copy", "copy") and node.made[0].is_float and node.made[0].dtype.itemsize == 1:
        return partial(_quantised, node)
    if node.name == "_scaled_mm" and all(each.dtype is torch.float32 for each in node.operands[2:4]):
        return partial(_scaled_product, node.operator)
    return None


def _reads_bits(node: Node) -> bool:
    return node.operator is torch.ops.aten.view.dtype


def _then_widened(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    def widen(leaf: Any) -> Any:
        return widened(leaf) if isinstance(leaf, torch.Tensor) and is_float_dtype(leaf.dtype) else leaf

    return nested.replace_leaves(function(*args, **kwargs), widen)


def _from_integers(operator: Any, *args: Any, **kwargs: Any) -> Any:
    return operator(*(widened(each) if isinstance(each, torch.Tensor) else each for each in args), **kwargs)


def _in_recorded_dtypes(node: Node, *args: Any, **kwargs: Any) -> Any:
    """Calls a node's own operator on operands that are cast back to their recorded dtypes, and widens its results."""

    def narrow(given: Any, recorded: Any) -> Any:
        if type(recorded) is list:
            return list(map(narrow, given, recorded))
        if type(recorded) is Value and given.dtype in _WIDE:
            return given.to(recorded.dtype)
        return node.made[0].dtype if given is torch.float64 else given

    keywords = {name: narrow(each, node.kwargs[name]) for name, each in kwargs.items()}
    return _then_widened(node.operator, *map(narrow, args, node.args), **keywords)


def _quantised(node: Node, *args: Any, **kwargs: Any) -> torch.Tensor:
    if node.name == "copy":
        made: torch.Tensor = args[0].copy_(args[1].to(node.made[0].dtype))
        return made
    return widened(node.operator(*args, **kwargs))


def _scaled_product(operator: Any, *args: Any, **kwargs: Any) -> torch.Tensor:
    """Computes `torch._scaled_mm`, whose own kernel takes only fp8."""
    named = named_arguments(operator, args, kwargs)
    product: torch.Tensor = (named["self"] * named["scale_a"]) @ (named["mat2"] * named["scale_b"])
    return product if named["bias"] is None else product + named["bias"]


@per_graph
def _with_computed_indices(graph: Graph) -> set[Node]:
    """Returns the nodes on a GPU with an integer operand that was cast from floats. A bad index is fatal there."""

    def step(node: Node, operands: list[bool]) -> bool:
        return any(operands) or (
            node.name in ("_to_copy", "copy") and node.operands[-1].is_float > node.made[0].is_float
        )

    is_cast = graph.flow(lambda value: False, step)
    return {
        node
        for node in graph.nodes
        if any(is_cast[x.storage] and not x.is_float and x.device.type == "cuda" for x in node.operands)
    }
