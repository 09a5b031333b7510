"""Where a scatter's indices repeat, any of the writers of an element may win.

The winners are inferred from a result, and the graph is then made to pick the same ones. Whatever follows from the
scatter is judged against that graph, so a wrong guess can only fail a kernel, and never pass one.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from ..calls.dispatch import is_plain
from ..calls.outputs import Outputs
from ..graph import Graph, Node, Replay, Value, per_graph

_SOURCE_POSITIONS = {"scatter": 3, "index_copy": 3, "index_put": 2, "_index_put_impl": 2, "put": 2}
_MAX_RANKS_TRIED = 16  # where the written values are not in the output as they are, each costs a replay


class _Writers(NamedTuple):
    """The elements that one scatter writes, flattened."""

    shape: tuple[int, ...]  # to which its source is cropped or broadcast
    values: torch.Tensor
    targets: torch.Tensor  # the distinct flat indices that are written
    groups: torch.Tensor  # for each writer, its place in `targets`

    def best(self, cost: torch.Tensor) -> torch.Tensor:
        """Returns for each target its writer of least cost, and the last of those that tie."""
        cost, count = cost.double().nan_to_num(torch.inf, torch.inf), len(self.targets)
        least = cost.new_empty(count).scatter_reduce_(0, self.groups, cost, "amin", include_self=False)
        order = torch.arange(len(cost), device=cost.device).where(cost == least[self.groups], -1)
        return order.new_empty(count).scatter_reduce_(0, self.groups, order, "amax", include_self=False)

    def ranks(self) -> torch.Tensor:
        """Returns how many earlier writers have the same target as each one."""
        groups, order = self.groups.sort(stable=True)
        places = torch.arange(len(groups), device=groups.device)
        return torch.empty_like(order).scatter_(0, order, places - torch.searchsorted(groups, groups))


@per_graph
def scatters(graph: Graph) -> list[Node]:
    """Returns the nodes that overwrite elements at indices which might repeat."""

    def may_collide(node: Node) -> bool:
        named, indices = node.named, node.operands[1:-1]
        has_source = type(node.args[_SOURCE_POSITIONS[node.name]]) is Value and node.operands[-1].numel > 1
        is_mask = all(each.dtype in (torch.bool, torch.uint8) for each in indices)
        return has_source and not (named.get("accumulate") or named.get("reduce") or is_mask)

    return [node for node in graph.nodes if node.name in _SOURCE_POSITIONS and may_collide(node)]


def has_collisions(graph: Graph, inputs: Mapping[str, torch.Tensor]) -> bool:
    """Whether some element is written twice by one scatter."""
    return bool(scatters(graph) and _Collisions(graph, inputs).writers)


def with_winners_of(graph: Graph, inputs: Mapping[str, torch.Tensor], result: Outputs) -> Graph | None:
    """Returns the graph with the winners that come nearest to `result`, or None if no indices repeat."""
    if not scatters(graph) or not (seen := _Collisions(graph, inputs)).writers:
        return None
    pins = {node: _pinned(node, each, each.best(torch.zeros_like(each.groups))) for node, each in seen.writers.items()}
    for node, writers in seen.writers.items():
        for read in seen.readers(node, result):
            wanted = read(result)[writers.targets]
            winners = writers.best(_distance(writers.values, wanted[writers.groups]))
            if _distance(writers.values[winners], wanted).any():

                def outcome(chosen: torch.Tensor, node: Node = node, read: Any = read) -> torch.Tensor:
                    tried = graph.overriding(pins | {node: _pinned(node, seen.writers[node], chosen)})
                    return read(Replay().run(tried, inputs))[seen.writers[node].targets]  # type: ignore[no-any-return]

                winners = _by_trial(writers, winners, outcome, wanted)
            pins[node] = _pinned(node, writers, winners)
            break
    return graph.overriding(pins)


def _by_trial(
    writers: _Writers, guess: torch.Tensor, outcome: Callable[[torch.Tensor], torch.Tensor], wanted: torch.Tensor
) -> torch.Tensor:
    """Lets each element's first, second, ... and last writer win in turn, and keeps the best for each element."""
    ranks = writers.ranks()
    most = int(ranks.max())
    error = _distance(outcome(guess), wanted)
    for rank in {*range(min(most, _MAX_RANKS_TRIED)), most}:
        other = writers.best((ranks - rank).abs())
        other_error = _distance(outcome(other), wanted)
        guess, error = other.where(other_error < error, guess), other_error.minimum(error)
    return guess


def _distance(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    left, right = (each if each.is_complex() else each.double() for each in (left, right))
    return (left - right).abs().nan_to_num(torch.inf).masked_fill((left == right) | left.isnan() & right.isnan(), 0)


class _Collisions(Replay):
    """Replays a graph, and finds the scatters whose indices repeat."""

    def __init__(self, graph: Graph, inputs: Mapping[str, torch.Tensor]) -> None:
        self.writers: dict[Node, _Writers] = {}
        self._graph, self._nodes, self._results = graph, set(scatters(graph)), dict[Node, torch.Tensor]()
        self._outputs = self.run(graph, inputs)

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        made = super().evaluate(node, args, kwargs)
        if node in self._nodes and is_plain(made):
            places = _destinations(node, args)
            targets, groups = places.reshape(-1).unique(return_inverse=True)
            if len(targets) < len(groups):
                values = _as_written(node, args[_SOURCE_POSITIONS[node.name]], tuple(places.shape)).clone()
                self.writers[node], self._results[node] = _Writers(tuple(places.shape), values, targets, groups), made
        return made

    def readers(self, node: Node, result: Outputs) -> Iterator[Callable[[Outputs], torch.Tensor]]:
        """Yields functions that take from a call's outputs one element for each of a scatter's result, flattened."""
        made = self._results[node]

        def through_memory(name: str, outputs: Outputs) -> torch.Tensor:
            self._outputs[name].copy_(outputs[name])
            return made.reshape(-1).clone()

        following = [name for name in result if node in self._graph.behind([self._graph.outputs[name]])]
        for name in following:
            if self._graph.outputs[name].storage is node.made[0].storage:
                yield partial(through_memory, name)
        for name in following:
            if result[name].numel() == made.numel():
                yield partial(lambda name, outputs: outputs[name].reshape(-1), name)


def _destinations(node: Node, args: Sequence[Any]) -> torch.Tensor:
    """Returns the flat index that each writer writes. It allocates nothing of the target's size."""
    shape, device = args[0].shape, args[0].device
    if node.name == "put":
        return args[1] % args[0].numel()  # type: ignore[no-any-return]
    read: Callable[[torch.Tensor], torch.Tensor] = {
        "scatter": lambda grid: grid.gather(args[1], args[2]),
        "index_copy": lambda grid: grid.index_select(args[1], args[2]),
    }.get(node.name, lambda grid: torch.ops.aten.index(grid, args[1]))
    total = torch.zeros((), dtype=torch.int64, device=device)
    for dim, size in enumerate(shape):
        steps = torch.arange(size, device=device).view(-1, *[1] * (len(shape) - dim - 1)) * math.prod(shape[dim + 1 :])
        total = total + read(steps.expand(shape))
    return total


def _as_written(node: Node, source: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Returns the value of each writer, flattened."""
    if node.name == "scatter":
        source = source[tuple(map(slice, shape))]
    return source.reshape(-1) if source.numel() == math.prod(shape) else source.expand(shape).reshape(-1)


def _pinned(node: Node, writers: _Writers, winners: torch.Tensor) -> Callable[..., Any]:
    """Returns the node's operator, changed so that every writer of an element carries its winner's value."""
    position, taken = _SOURCE_POSITIONS[node.name], winners[writers.groups]

    def scatter(*args: Any, **kwargs: Any) -> Any:
        source = _as_written(node, args[position], writers.shape)[taken.to(args[position].device)].view(writers.shape)
        return node.operator(*args[:position], source, *args[position + 1 :], **kwargs)

    return scatter
