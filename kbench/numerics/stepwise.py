"""Spells a reference's graph out into the steps at which a kernel may round."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from .._compat.dispatch import decomposition
from ..graph import Graph, Node, Value, inlined, per_graph
from ..graph.nodes import Storage
from ..graph.operators import ATTENTION, MATRIX_PRODUCTS
from .attention import can_be_sampled, is_long
from .float64 import in_float64
from .structure import roundoff_of

_FUSED = {
    *("_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "gelu", "silu", "softplus", "mish"),
    *("native_layer_norm", "native_group_norm", "_fused_rms_norm"),
    *("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training"),
    *("_softmax_backward_data", "_log_softmax_backward_data", "gelu_backward", "silu_backward", "sigmoid_backward"),
    *("tanh_backward", "native_layer_norm_backward", "native_group_norm_backward", "native_batch_norm_backward"),
    "_fused_rms_norm_backward",
}
_LINEAR = {"mul", "div", "neg", "alias", "clone", "_to_copy", "_unsafe_view"}
_MAX_STEPS_FROM_PRODUCT = 8  # autograd puts a few views, casts and scales between a product and its sum


@per_graph
def stepwise(graph: Graph, roundoff: float, is_stressed: bool) -> Graph:
    """Returns a float64 graph in which fused operators are taken apart, so that their intermediates can be rounded.

    A long attention stays whole if torch's own kernel rounds to `roundoff`, since it is then sampled. With
    `is_stressed`, a softmax comes from its log-sum-exp, as in attention kernels; large scores then lose more digits.
    """
    wide = in_float64(graph)
    read = {x.storage for node in wide.nodes if node.name not in ATTENTION for x in node.operands}
    read.update(each.storage for each in wide.outputs.values())

    def expansion(node: Node) -> Callable[..., Any] | None:
        if node.name in ATTENTION:
            gives_log_sum_exp = not node.name.endswith("backward") and any(x.storage in read for x in node.made[1:])
            rounds_alike = roundoff_of(node.operands[0].dtype) == roundoff
            is_sampled = rounds_alike and is_long(node) and can_be_sampled(node) and not gives_log_sum_exp
            return None if is_sampled else node.override
        if node.name in ("_softmax", "_safe_softmax") and is_stressed:
            return _softmax_by_log_sum_exp
        return decomposition(node.operator) if node.name in _FUSED else None

    return inlined(wide, expansion)


def _softmax_by_log_sum_exp(scores: torch.Tensor, dim: int, *_: Any, **__: Any) -> torch.Tensor:
    return (scores - scores.logsumexp(dim, keepdim=True)).exp().masked_fill(scores.isneginf(), 0)


@per_graph
def reassociated(graph: Graph) -> tuple[Graph, list[Node]]:
    """Gives each weighted row sum of a matrix product a copy of that product. Returns the graph and the copies.

    Σⱼ Pᵢⱼ (A Bᵀ)ᵢⱼ equals Σₖ Aᵢₖ (P B)ᵢₖ, and a kernel may compute either. FlashAttention's backward takes the second
    form for its delta, so that the errors of A Bᵀ no longer cancel in `dP - delta`. A copy that is rounded
    independently has that effect.
    """
    after: dict[Node, list[Node]] = {}
    sums: dict[Node, Node] = {}
    products = []
    for node in graph.nodes:
        if node.name == "sum" and node.named.get("keepdim"):
            chain = next(_chains_from_product(graph, node.operands[0], _MAX_STEPS_FROM_PRODUCT), [])
            if any(each.name == "mul" and len(each.operands) == 2 for each in chain):
                *copies, sums[node] = _copied([*chain, node])
                products.append(copies[0])
                for original, copy in zip(chain, copies, strict=True):
                    after.setdefault(original, []).append(copy)
    nodes = [each for node in graph.nodes for each in (sums.get(node, node), *after.get(node, ()))]
    return replace(graph, nodes=nodes) if sums else graph, products


def _chains_from_product(graph: Graph, value: Value, steps: int) -> Iterator[list[Node]]:
    """Yields each chain of nodes that starts with a matrix product, is linear in it, and gives `value`."""
    node = graph.producers.get(value)
    if node is None or not steps or len(node.made) != 1 or value.storage in graph.written:
        return
    if node.name in MATRIX_PRODUCTS:
        yield [node]
    elif node.is_view or node.name in _LINEAR:
        for operand in node.operands[: 2 if node.name == "mul" else 1]:
            yield from ([*chain, node] for chain in _chains_from_product(graph, operand, steps - 1))


def _copied(chain: list[Node]) -> list[Node]:
    """Returns the nodes with new values between them. The last keeps its result."""
    storages = {node.made[0].storage: Storage() for node in chain[:-1]}
    values = {node.made[0]: replace(node.made[0], storage=storages[node.made[0].storage]) for node in chain[:-1]}
    return [node.mapped(lambda x: values.get(x, x) if type(x) is Value else x) for node in chain]
