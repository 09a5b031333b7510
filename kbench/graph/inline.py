"""Replaces nodes of a graph with the operators of functions that compute the same."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from ..calls.memory import is_out_of_memory
from .nodes import Graph, Node, Number, Storage, Value
from .record import record
from .replay import flattened

Expansion = Callable[[Node], Callable[..., Any] | None]  # gives a node's function, or None to leave it


def inlined(graph: Graph, expansion: Expansion) -> Graph:
    """Returns the graph with each node replaced by the operators that its function calls, recursively.

    A function is recorded once for each signature, on float64 zeros, so it must not branch on its data. A node stays
    if its function raises.
    """
    bodies: dict[object, Graph | None] = {}
    constants = dict(graph.constants)

    def expand(node: Node) -> Iterator[Node]:
        body = None
        if (function := expansion(node)) and not any(type(x) is Number for x in (*node.args, *node.kwargs.values())):
            if (key := _signature(node)) not in bodies:
                bodies[key] = _body(node, function)
            body = bodies[key]
        if body is None:
            yield node
            return
        storages: dict[Storage, Storage] = defaultdict(Storage)
        values = dict(zip(body.inputs.values(), dict.fromkeys(node.operands), strict=True))
        storages.update({inner.storage: outer.storage for inner, outer in values.items()})
        for inner in body.values:
            if inner not in values:
                values[inner] = replace(inner, storage=storages[inner.storage])
        constants.update({values[x]: tensor for x, tensor in body.constants.items() if x in values})
        for inner_node in body.nodes:
            yield from expand(inner_node.mapped(lambda x: values[x] if type(x) is Value else x))
        for index, result in enumerate(node.results):
            if result:
                yield Node(torch.ops.aten.alias.default, [values[body.outputs[str(index)]]], {}, [result])

    return replace(graph, nodes=[each for node in graph.nodes for each in expand(node)], constants=constants)


def _signature(node: Node) -> str:
    order = list(dict.fromkeys(node.operands))
    described = node.mapped(
        lambda x: (x.shape, x.dtype, x.device, x in order and order.index(x)) if type(x) is Value else x
    )
    return repr((node.operator, described.args, described.kwargs))


def _body(node: Node, function: Callable[..., Any]) -> Graph | None:
    zeros = {
        each: torch.zeros(each.shape, dtype=wide_dtype(each.dtype) if each.is_float else each.dtype, device=each.device)
        for each in node.operands
    }
    call = node.mapped(lambda x: zeros.get(x) if type(x) is Value else x)

    def results() -> dict[str, torch.Tensor]:
        made = flattened(function(*call.args, **call.kwargs))
        return {str(index): made[index].detach() for index, each in enumerate(node.results) if each}

    try:
        return record(results, {str(index): each for index, each in enumerate(zeros.values())})
    except Exception as error:  # not every form of a call can be decomposed
        if is_out_of_memory(error):
            raise
        return None


def wide_dtype(dtype: torch.dtype) -> torch.dtype:
    """Returns complex128 for a complex dtype, and float64 for any other."""
    return torch.complex128 if dtype.is_complex else torch.float64
