"""Rewrites the uses of `arange` in a graph, which would otherwise keep it from being cut along that dimension."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from .inline import inlined
from .nodes import Graph, Node


def with_positions_as_constants(graph: Graph) -> Graph:
    """Returns the graph with a constant for each `arange`, and with a gather for each `x[arange(len(x)), columns]`."""
    ranges = [node for node in graph.nodes if node.name == "arange" and node.made[0].storage not in graph.written]
    if not ranges:
        return graph
    constants = {node.made[0]: node.call(node.args, node.kwargs) for node in ranges}

    def picks_one_per_row(node: Node) -> bool:
        source, (rows, columns) = node.args[0], node.args[1] if len(node.args[1]) == 2 else (None, None)
        if not (rows in constants and columns and rows.shape == columns.shape == source.shape[:-1]):
            return False
        is_every_row = constants[rows].equal(torch.arange(rows.numel, device=rows.device))
        return is_every_row and columns.dtype in (torch.int32, torch.int64) and columns.device == source.device

    def expansion(node: Node) -> Callable[..., Any] | None:
        is_gradient = node.name == "index_put" and node.named["accumulate"] and not node.written
        if (node.name == "index" or is_gradient) and picks_one_per_row(node):
            return _add_one_per_row if is_gradient else _one_per_row
        return None

    nodes = [node for node in graph.nodes if node not in ranges]
    return inlined(replace(graph, nodes=nodes, constants={**graph.constants, **constants}), expansion)


def _one_per_row(source: torch.Tensor, indices: list[torch.Tensor]) -> torch.Tensor:
    return source.gather(1, (indices[1].long() % source.shape[1])[:, None])[:, 0]


def _add_one_per_row(target: torch.Tensor, indices: list[torch.Tensor], values: torch.Tensor, _: bool) -> torch.Tensor:
    return target.scatter_add(1, (indices[1].long() % target.shape[1])[:, None], values.expand(len(target))[:, None])
