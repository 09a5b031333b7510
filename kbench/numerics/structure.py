"""What a graph's operators and shapes alone say about its numerics: its sums, products, casts and accumulators."""

import math
from collections.abc import Sequence

import torch

from ..graph import Graph, Node, Value, per_graph
from ..graph.nodes import Storage, values_in
from ..graph.operators import ATTENTION, MATRIX_PRODUCTS, MOVES, accumulates, is_arithmetic, is_pointwise

_ADDITIONS = {"add", "sub", "rsub", "addcmul", "addcdiv", "lerp", "addmm", "baddbmm", "addr"}
_SELECTIONS = {"max", "min", "topk", "sort", "scatter", "index_put", "max_pool2d_with_indices", "kthvalue", "median"}
_LONGEST_FORMULA = 4  # additions in a row; more are a running sum
_CLAMPS = {"relu", "clamp", "clamp_min", "clamp_max", "hardtanh", "hardswish", "hardsigmoid", "maximum", "minimum"}


def roundoff_of(dtype: torch.dtype) -> float:
    """Returns the unit roundoff of a float dtype: half an ULP of 1."""
    return torch.finfo(dtype).eps / 2


@per_graph
def summed_terms(graph: Graph) -> dict[str, int]:
    """Returns for each output about how many terms are added up for one of its elements. It errs on the high side."""
    most = max((each.numel for each in graph.inputs.values()), default=1)

    def start(value: Value) -> int:
        return _unknown_length(list(graph.inputs.values()), value) if value in graph.opaque else 1

    def step(node: Node, terms: list[int]) -> int:
        of_operands = sum(terms) if node.name in _ADDITIONS and not adds_nothing(graph, node) else max(terms, default=1)
        return min(of_operands * _sum_length(node), max(most, _sum_length(node)))

    found = graph.flow(start, step)
    return {name: found[value.storage] for name, value in graph.outputs.items()}


def _sum_length(node: Node) -> int:
    """Returns the length of the sums inside one operator."""
    if not is_arithmetic(node) or is_pointwise(node) or (node.name in _SELECTIONS and not accumulates(node)):
        return 1
    if node.name in ATTENTION:
        return math.prod(node.named["key"].shape[-2:])
    if node.name == "convolution":
        return node.operands[1].numel // max(node.operands[1].shape[node.named["transposed"]], 1)
    if node.name in MATRIX_PRODUCTS and node.name != "convolution_backward":
        return values_in([node.args[MATRIX_PRODUCTS[node.name][0]]])[0].shape[-1]
    smallest = min(node.made, key=lambda each: each.numel or math.inf)
    if node.name in ("sum", "mean"):
        return max(node.operands[0].numel // max(smallest.numel, 1), 1)
    return _unknown_length(node.operands, smallest)


def _unknown_length(operands: Sequence[Value], result: Value) -> int:
    """Guesses the length of a sum from shapes alone: the longest dimension, or the factor by which the data shrink."""
    return max([1, *(max([x.numel // max(result.numel, 1), *x.shape]) for x in operands)])


def adds_nothing(graph: Graph, node: Node) -> bool:
    """Whether an addition merely joins the gradients of different slices of a tensor, and so adds zeros."""
    producers = (graph.producers.get(each) for each in node.operands)
    return node.name == "add" and any(x and x.name in ("select_backward", "slice_backward") for x in producers)


@per_graph
def coarsest_casts(graph: Graph) -> dict[str, float]:
    """Returns for each output the roundoff of the narrowest dtype that the reference casts to on its way there.

    A cast to fp8 is left out: it is a quantisation, which the float64 answer keeps.
    """

    def start(value: Value) -> float:
        return (
            roundoff_of(value.dtype) if value in graph.opaque and value.is_float and value.dtype.itemsize > 1 else 0.0
        )

    def step(node: Node, roundoffs: list[float]) -> float:
        target = node.kwargs.get("dtype") if node.name == "_to_copy" and node.operands[0].is_float else None
        is_cast = target and target.is_floating_point and target.itemsize > 1
        return max([*roundoffs, roundoff_of(target) if target and is_cast else 0.0])

    found = graph.flow(start, step)
    return {name: found[value.storage] for name, value in graph.outputs.items()}


@per_graph
def opaque_outputs(graph: Graph) -> set[str]:
    """Returns the outputs that depend on a value which was computed out of the recorder's sight."""
    found = graph.flow(lambda value: value in graph.opaque, lambda node, operands: any(operands))
    return {name for name, value in graph.outputs.items() if found[value.storage]}


@per_graph
def products(graph: Graph) -> dict[Node, Sequence[int]]:
    """Returns the nodes that a tensor core could compute, with the positions of their factors.

    Those are matrix products, outer products, and elementwise products that are then summed.
    """
    found: dict[Node, Sequence[int]] = {}
    summed: set[Storage] = set()
    for node in reversed(graph.nodes):
        if node.name in MATRIX_PRODUCTS or node.name in ATTENTION:
            found[node] = MATRIX_PRODUCTS.get(node.name, (0, 1, 2))
        elif node.name in ("sum", "mean") or (node.name == "_to_copy" and node.made[0].storage in summed):
            summed.add(node.operands[0].storage)
        elif node.name == "mul" and not node.written and [each.is_float for each in node.operands] == [True, True]:
            is_summed = node.made[0].storage in summed
            if is_summed or _is_outer(graph, node):
                found[node] = (0, 1)
    return {node: positions for node, positions in found.items() if node.made[0].is_float}


def _is_outer(graph: Graph, product: Node) -> bool:
    """Whether both factors are broadcast, or are unsqueezed along different dimensions, which may have size 1."""
    sources = (graph.producers.get(each) for each in product.operands)
    added = {x.args[1] % len(x.made[0].shape) - len(x.made[0].shape) for x in sources if x and x.name == "unsqueeze"}
    return len(added) == 2 or all(_distinct_elements(graph, each) < product.made[0].numel for each in product.operands)


def _distinct_elements(graph: Graph, value: Value) -> int:
    """Returns a value's number of elements, or its source's if it is expanded, as the gradient of a sum is."""
    node = graph.producers.get(value)
    return node.operands[0].numel if node and node.name == "expand" else value.numel


@per_graph
def outputs_of_products(graph: Graph) -> set[str]:
    """Returns the outputs that depend on one of the graph's `products`."""
    found = _depends_on_products(graph)
    return {name for name, value in graph.outputs.items() if found[value.storage]}


def clamps_of_products(graph: Graph) -> set[Node]:
    """Returns the nodes, such as a ReLU, that clamp a float which depends on one of the graph's `products`."""
    found = _depends_on_products(graph)
    clamps = (x for x in graph.nodes if x.name in _CLAMPS and "out" not in x.kwargs)
    return {node for node in clamps if node.args[0].is_float and found[node.args[0].storage]}


def _depends_on_products(graph: Graph) -> dict[Storage, bool]:
    nodes = products(graph)
    return graph.flow(lambda value: False, lambda node, operands: node in nodes or any(operands))


@per_graph
def narrowable_products(graph: Graph) -> dict[Node, float]:
    """Returns the products whose factors a kernel would have to round to feed a tensor core, with that roundoff.

    Such a product depends on a 16-bit input. It is left out if both factors are 16-bit values as they are, unless its
    result is scaled later, since a kernel may fold that scale into a factor.
    """

    def of_input(value: Value) -> float:
        return roundoff_of(value.dtype) if value.is_float and value.dtype.itemsize == 2 else 0.0

    def fits(node: Node, operands: list[bool]) -> bool:
        return all(each.dtype.itemsize <= 2 for each in node.made) or (all(operands) and not is_arithmetic(node))

    roundoffs: dict[Storage, float] = graph.flow(of_input, lambda node, operands: max(operands, default=0.0))
    is_narrow = graph.flow(lambda value: value.dtype.itemsize <= 2 or not value.is_float, fits)
    candidates, found, scaled = products(graph), {}, set[Storage]()
    for node in reversed(graph.nodes):
        is_scaled = node.name in ATTENTION or any(each.storage in scaled for each in node.made)
        if node in candidates:
            factors = values_in(node.args[each] for each in candidates[node])
            if is_scaled or not all(is_narrow[each.storage] for each in factors):
                found[node] = max(roundoffs[each.storage] for each in factors)
        if is_scaled or (node.name in ("mul", "div") and node not in candidates):
            scaled.update(each.storage for each in node.operands)
    return {node: roundoff for node, roundoff in found.items() if roundoff}


@per_graph
def operand_roundoff(graph: Graph, output: str) -> float:
    """Returns the roundoff of the `narrowable_products` behind one output, or 0 if there is none."""
    if not any(each.is_float and each.dtype.itemsize == 2 for each in graph.inputs.values()):
        return 0.0
    return max(narrowable_products(graph.pruned([output])).values(), default=0.0)  # a scale elsewhere does not count


@per_graph
def accumulators(graph: Graph, with_decay: bool) -> set[Node]:
    """Returns the steps of running sums, such as `total + term`.

    `with_decay` adds those of recurrences, such as `state * decay + term`, and the nodes that compute the decay.
    """
    passing = {"mul", "div", *MOVES} if with_decay else {"alias"}
    lengths: dict[Storage, int] = {}
    long = []
    for node in graph.nodes:
        if not node.is_view and node.made and (node.name in _ADDITIONS or node.name in passing):
            carried = (lengths.get(x.storage, 0) for x in node.operands if x.numel == node.made[0].numel)
            lengths[node.made[0].storage] = length = max(carried, default=0) + (node.name in _ADDITIONS)
            if length > _LONGEST_FORMULA:
                long.append(node)
    found, feeding = set(), set[Storage]()
    for node in reversed(long):
        if node.name in _ADDITIONS or node.made[0].storage in feeding:
            found.add(node)
            feeding.update(each.storage for each in node.operands)
            if node.name in ("mul", "div"):
                decays = (x for x in node.operands if lengths.get(x.storage, 0) < _LONGEST_FORMULA)
                found.update(filter(None, (_computing(graph, each) for each in decays)))
    return found


def _computing(graph: Graph, value: Value) -> Node | None:
    """Returns the node that computed a value, looking through views and copies."""
    while (node := graph.producers.get(value)) and not is_arithmetic(node) and node.operands:
        value = node.operands[0]
    return node


@per_graph
def wide_side_storages(graph: Graph) -> set[Storage]:
    """Returns the inputs and intermediates of side computations that no 16-bit value reaches, such as RoPE's angles.

    A kernel has no reason to hold those in 16 bits. A result that goes on to meet 16-bit data may be rounded, and is
    left out. A graph without a 16-bit input has no side computation.
    """

    def is_narrow(value: Value) -> bool:
        return value.is_float and value.dtype.itemsize <= 2

    if not any(map(is_narrow, graph.inputs.values())):
        return set()
    reached = graph.flow(is_narrow, lambda node, operands: any(operands) or any(map(is_narrow, node.made)))
    nodes = {node for node in graph.nodes if not any(reached[each.storage] for each in node.made)}
    leaving = {each.storage for each in graph.outputs.values()}
    for node in reversed(graph.nodes):
        if node not in nodes or (not is_arithmetic(node) and any(each.storage in leaving for each in node.made)):
            leaving.update(each.storage for each in node.operands)
    return {storage for storage, is_reached in reached.items() if not is_reached} - leaving


@per_graph
def updates_in_part(graph: Graph) -> bool:
    """Whether a graph writes in place or scatters, so that an output may be an input with a few elements changed."""
    return bool(graph.written) or any(
        node.name.startswith(("index_", "scatter", "slice_scatter")) for node in graph.nodes
    )
