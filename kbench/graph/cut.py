"""Cuts a large graph into pieces: smaller graphs that each compute a block of rows, heads or batch entries.

The rules in `axes` link dimensions across each node. An axis is a set of dimensions that are linked through the whole
graph, and the graph can be cut along it if every node that meets it allows that.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from typing import Any, NamedTuple

import torch

from .axes import Dim, Link, links
from .nodes import Graph, Node, Storage, Value, per_graph
from .operators import FACTORIES, reads_no_element
from .positions import with_positions_as_constants
from .replay import Replay

_MEAN_REDUCTION, _SUM_REDUCTION = 1, 2  # the `reduction` argument of a loss
_LINEAR = {"sum", "mean", "neg", "_to_copy", "clone", "alias", "cat", "stack"}


class Piece(NamedTuple):
    """One block of a cut graph."""

    graph: Graph
    inputs: dict[str, torch.Tensor]  # views of the whole inputs
    windows: dict[str, tuple[slice, ...]]  # where its outputs lie in the whole ones; a summed output has none


@dataclass(frozen=True)
class Cut:
    """An axis along which a graph can be cut."""

    graph: Graph
    dims: Mapping[Value, int]  # the dimension that each value on the axis has there
    summed: frozenset[Storage]  # those that are the sum of all the pieces' results
    units: int  # every dimension on the axis has a multiple of this size, and a piece has whole units

    @property
    def largest_uncut(self) -> int:
        """The number of elements in the largest value that every piece holds whole."""
        return max((each.numel for each in self.graph.values if each not in self.dims), default=0)

    def pieces(self, inputs: Mapping[str, torch.Tensor], count: int) -> list[Piece]:
        """Returns `count` pieces of nearly equal size. Those of equal size share a graph, unless a constant is cut."""
        weights = _total_weights(self.graph, inputs)
        shrunk = cache(partial(self._shrunk, weights))
        found = []
        for index in range(count):
            start, stop = index * self.units // count, (index + 1) * self.units // count

            def window(value: Value, start: int = start, stop: int = stop) -> tuple[slice, ...]:
                if value not in self.dims:
                    return ()
                step = value.shape[self.dims[value]] // self.units
                return *[slice(None)] * self.dims[value], slice(start * step, stop * step)

            graph, values = shrunk(stop - start)
            if any(each in self.dims for each in self.graph.constants):
                graph = replace(
                    graph, constants={values(x): whole[window(x)] for x, whole in self.graph.constants.items()}
                )
            blocks = {name: inputs[name][window(value)] for name, value in self.graph.inputs.items()}
            outputs = self.graph.outputs.items()
            found.append(Piece(graph, blocks, {name: window(x) for name, x in outputs if x.storage not in self.summed}))
        return found

    def _shrunk(self, weights: Mapping[Node, float], units: int) -> tuple[Graph, Callable[[Value], Value]]:
        """Returns the graph of a piece of so many units, and the function that gives its value for each whole one."""
        share = Fraction(units, self.units)

        @cache
        def smaller(value: Value) -> Value:
            sizes = (int(size * share) if dim == self.dims.get(value) else size for dim, size in enumerate(value.shape))
            return replace(value, shape=tuple(sizes))

        def shrunk(node: Node) -> Node:
            new = node.mapped(lambda x: smaller(x) if type(x) is Value else x)
            if not any(each in self.dims for each in (*node.operands, *node.made)):
                return new
            names = list(node.named)
            for key in {"size", "input_sizes"}.intersection(names):
                new.args = [*new.args[: names.index(key)], list(new.made[0].shape), *new.args[names.index(key) + 1 :]]
            if node in weights:
                new.override = partial(_share_of_mean_loss, node.operator, weights[node])
            elif _is_mean(node) and (node.made[0] not in self.dims or node.name.endswith("loss_backward")):
                # The backward of `nll_loss` divides by its forward's total weight, which is the whole one already.
                new.override = (
                    None if node.name == "nll_loss_backward" else partial(_scaled, node.operator, float(share))
                )
            return new

        whole = self.graph
        inputs, outputs = ({name: smaller(x) for name, x in each.items()} for each in (whole.inputs, whole.outputs))
        constants = {smaller(value): each for value, each in whole.constants.items()}
        return Graph(
            inputs, list(map(shrunk, whole.nodes)), outputs, constants, set(map(smaller, whole.opaque))
        ), smaller


@per_graph
def find_cut(graph: Graph, pieces: int) -> Cut | None:
    """Returns the axis of the graph's largest value that comes nearest to giving so many pieces, or None."""
    graph = with_positions_as_constants(graph)
    axes = _Axes(graph)
    largest = max(graph.values, key=lambda each: each.numel)
    cuts = filter(None, (axes.cut_along((largest, dim)) for dim, size in enumerate(largest.shape) if size > 1))
    return max(cuts, key=lambda x: min(x.units, pieces, largest.numel // max(x.largest_uncut, 1)), default=None)


class _Axes:
    """Groups the dimensions of a graph's values into axes, with a union-find."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._parents = graph, dict[Dim, Dim]()
        self._links = {node: [each for each in links(node) if each.dims] for node in graph.nodes}
        for node_links in self._links.values():
            for link in node_links:
                for dim in link.dims:
                    self._parents[self._root(dim)] = self._root(link.dims[0])

    def _root(self, dim: Dim) -> Dim:
        while (parent := self._parents.get(dim, dim)) != dim:
            self._parents[dim] = self._parents.get(parent, parent)
            dim = parent
        return dim

    def cut_along(self, dim: Dim) -> Cut | None:
        root, graph = self._root(dim), self._graph
        members = [(x, at) for x in graph.values for at in range(len(x.shape)) if self._root((x, at)) == root]
        dims, summed = dict(members), set[Storage]()
        if len(dims) < len(members):  # as for both sides of x @ x.T
            return None
        for node, node_links in self._links.items():
            on_axis = [each for each in node_links if self._root(each.dims[0]) == root]
            has_terms = not reads_no_element(node) and any(each.storage in summed for each in node.operands)
            if not _allows(node, on_axis, dims) or (has_terms and not _keeps_sums(node, summed, dims)):
                return None
            if has_terms or any(each.is_summed for each in on_axis):
                summed.update(each.storage for each in _terms(node, dims))
        units = math.gcd(*(value.shape[at] for value, at in members))
        is_whole = (x not in dims and x.storage not in summed for x in graph.outputs.values())
        return Cut(graph, dims, frozenset(summed), units) if units > 1 and not any(is_whole) else None


def _terms(node: Node, dims: Mapping[Value, int]) -> Iterator[Value]:
    """Yields the results of a summing node of which each piece gives one term."""
    results = node.made[:1] if node.name == "nll_loss_forward" else node.made  # its total weight is made whole
    return (each for each in results if each not in dims)


def _allows(node: Node, on_axis: list[Link], dims: Mapping[Value, int]) -> bool:
    """Whether a node's own rule cuts exactly those of its tensors that lie on the axis."""
    linked = {value for link in on_axis for value, _ in link.dims}
    if any(each in dims and each not in linked for each in (*node.operands, *node.made)):
        return False
    return len(on_axis) <= 1 or node.name in FACTORIES


def _keeps_sums(node: Node, summed: set[Storage], dims: Mapping[Value, int]) -> bool:
    """Whether a node is linear in those of its operands of which a piece has only one term."""
    if node.written or any(each in dims for each in (*node.operands, *node.made)):
        return False
    is_term = [type(each) is Value and each.storage in summed for each in node.args[:2]]
    if node.name == "mul":
        return sum(is_term) == 1
    if node.name == "div":
        return is_term == [True, False]
    if node.name in ("add", "sub"):
        return all(is_term)
    is_linear = node.is_view or node.name in _LINEAR
    return is_linear and node.made[0].is_float and all(each.storage in summed for each in node.operands)


def _is_mean(node: Node) -> bool:
    return node.name == "mean" or ("loss" in node.name and node.named.get("reduction") == _MEAN_REDUCTION)


def _scaled(operator: Any, share: float, *args: Any, **kwargs: Any) -> torch.Tensor:
    result: torch.Tensor = operator(*args, **kwargs) * share
    return result


def _total_weights(graph: Graph, inputs: Mapping[str, torch.Tensor]) -> dict[Node, float]:
    """Returns the divisor of each mean `nll_loss`, which counts the targets of all pieces that are not ignored."""
    found = {}
    for node in graph.nodes:
        if node.name == "nll_loss_forward" and _is_mean(node):
            named = node.named
            wanted = {name: (node, named[name]) for name in ("target", "weight") if named[name]}
            given = Replay().run(graph.observing(wanted), inputs)
            counted = given["target"][given["target"] != named["ignore_index"]]
            found[node] = float(given["weight"].double()[counted].sum()) if "weight" in given else float(len(counted))
    return found


def _share_of_mean_loss(operator: Any, total_weight: float, *args: Any) -> tuple[torch.Tensor, torch.Tensor]:
    scores, target, weight, _, ignored = args
    loss, own_weight = operator(scores, target, weight, _SUM_REDUCTION, ignored)
    return loss / total_weight, torch.full_like(own_weight, total_weight)
