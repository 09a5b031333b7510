"""Finds which side of each comparison torch computed, and recovers its graph from the inputs that the kernel got."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from .._compat.dispatch import CAST
from ..calls.memory import is_out_of_memory
from ..graph import Graph, Node, Replay, Value
from ..graph.nodes import Storage
from ..graph.operators import is_arithmetic, reads_no_element
from ..graph.tape import Checksums, Kept, Tape, checksums
from ..numerics import elements
from ..numerics.recording import agree
from ..numerics.structure import roundoff_of

_COPIES = {"clone", "_to_copy", "copy", "alias", "_unsafe_view"}


class Recovered(NamedTuple):
    """A comparison's reference. Its graph has one output, named by the comparison's number."""

    kernel_side: int  # 0 or 1
    graph: Graph
    dtype: torch.dtype  # the narrower of those in which the two sides were computed
    kernel_dtypes: set[torch.dtype]  # of what the kernel's side was made from
    is_backward: bool
    starts_at_kernel_inputs: bool  # if not, it includes what the test did to prepare those


class References:
    """The graphs behind the comparisons of one test. All that may be references are replayed once, together."""

    def __init__(self, tape: Tape, comparisons: Mapping[str, tuple[Kept, Kept]]) -> None:
        self._tape, self._comparisons = tape, comparisons
        candidates = {
            f"{name} {at}": pair[at].value for name, pair in comparisons.items() for at in _candidates(pair, self._tape)
        }
        recorded, replay = tape.graph(candidates), _FindsKernelInputs(tape.launched_on)
        try:
            self._replayed = replay.run(recorded, {})
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self._replayed = {}
        self._given = {each.made[0] if isinstance(each, Node) else each for each in replay.found}
        self._graph, self.inputs = _from_inputs(recorded, replay.found, tape)

    def recover(self, name: str) -> Recovered | str:
        """Returns a comparison's reference, or the reason why it has none."""
        pair = self._comparisons[name]
        if not (candidates := _candidates(pair, self._tape)):
            return "kernels wrote both sides"
        replayed = {at: x for at in candidates if (x := self._replayed.get(f"{name} {at}")) is not None}
        found = [at for at, x in replayed.items() if elements.differing(x, pair[at].tensor) is None]
        found = found or [at for at, x in replayed.items() if agree(x, pair[at].tensor)]
        if len(found) != 1:
            return "no kernel's write is behind either side" if found else "a replay gives neither side"
        own = self._graph.pruned([key := f"{name} {found[0]}"])
        graph = replace(own, outputs={name: own.outputs[key]})
        if all(node.is_view or node.name in _COPIES or reads_no_element(node) for node in graph.nodes):
            return "torch's side is an input, a constant, or comes from code that is not torch's"
        if not any(map(is_arithmetic, graph.nodes)) and set(graph.opaque).intersection(graph.sources):
            return "torch's side comes from code that is not torch's"
        kernels = self._tape.graph({name: pair[1 - found[0]].value})
        dtype = max(_dtype_before_widening(graph, name), _dtype_before_widening(kernels, name), key=roundoff_of)
        dtypes = {each.dtype for each in kernels.sources if each in self._tape.by_kernels}
        if dtypes and not any(each.is_floating_point for each in dtypes):
            return "the kernel wrote only integers, such as indices"
        is_backward = not self._tape.in_backward.isdisjoint(graph.nodes)
        return Recovered(1 - found[0], graph, dtype, dtypes, is_backward, not self._given.isdisjoint(graph.values))

    def joined(self, group: Mapping[str, Recovered]) -> Graph:
        """Returns one graph for several references, with each output cast to its `dtype`."""
        outputs = {name: each.graph.outputs[name] for name, each in group.items()}
        nodes = self._graph.behind(outputs.values())
        for name, value in outputs.items():
            if value.dtype is not (dtype := group[name].dtype):
                outputs[name] = Value(value.shape, dtype, value.device)
                nodes.append(Node(CAST, [value], {"dtype": dtype}, [outputs[name]]))
        used = set(replace(self._graph, nodes=nodes, outputs=outputs).sources)
        inputs = {name: each for name, each in self._graph.inputs.items() if each in used}
        return replace(self._graph, inputs=inputs, nodes=nodes, outputs=outputs)


def sharing_work(references: Mapping[str, Recovered]) -> Iterator[dict[str, Recovered]]:
    """Yields the references in groups that have operators in common, so that one simulation serves each group."""
    groups: list[tuple[dict[str, Recovered], set[object]]] = []
    for name, each in references.items():
        work: set[object] = {(node, each.is_backward) for node in each.graph.nodes if is_arithmetic(node)}
        members, shared = next((group for group in groups if group[1] & work), ({}, set()))
        if not members:
            groups.append((members, shared))
        members[name] = each
        shared |= work
    return (members for members, _ in groups)


def _candidates(pair: tuple[Kept, Kept], tape: Tape) -> list[int]:
    """Returns the sides that may be torch's. A kernel's write behind one must be an input of the other's kernel."""
    return [at for at in (0, 1) if not pair[at].writes & ~(pair[1 - at].writes & tape.launched_on_writes)]


class _FindsKernelInputs(Replay):
    """A replay that keeps each tensor whose elements are those of an argument of a kernel's."""

    def __init__(self, launched_on: Checksums) -> None:
        self._launched_on = launched_on
        self.found: dict[Node | Value, torch.Tensor] = {}

    def load(self, value: Value, tensor: torch.Tensor) -> torch.Tensor:
        if self._was_given(tensor):
            self.found[value] = tensor
        return tensor

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        made = super().evaluate(node, args, kwargs)
        if isinstance(made, torch.Tensor) and not (node.is_view or reads_no_element(node)) and self._was_given(made):
            self.found[node] = made.clone()
        return made

    def _was_given(self, tensor: torch.Tensor) -> bool:
        known = self._launched_on.get((tensor.dtype, tensor.numel()))
        return bool(known and (total := checksums([tensor])[0]) and total in known)


def _from_inputs(
    graph: Graph, given: Mapping[Node | Value, torch.Tensor], tape: Tape
) -> tuple[Graph, dict[str, torch.Tensor]]:
    """Returns a graph that starts at the tensors that a kernel was `given`, and its inputs by name.

    What a test did to prepare those, such as a cast to bf16, is thus not replayed in float64.
    """
    sources = {each: graph.constants[each] for each in graph.sources}
    nodes = []
    for node in graph.nodes:
        if node not in given:
            nodes.append(node)
        elif node.written:
            sources[value := replace(node.made[0], storage=Storage())] = given[node]
            nodes.append(Node(torch.ops.aten.copy_.default, [node.made[0], value], {}, node.made, node.made))
        else:
            sources[node.made[0]] = given[node]
    unknown = {x for x in sources if x.is_float and x in tape.outside and x not in given and x.numel > 1}
    opaque = unknown | {each for each in sources if each in graph.opaque and each not in given}
    inputs = {f"input {number}": x for number, x in enumerate(sources) if x not in opaque}
    constants = {each: sources[each] for each in opaque}
    cut = Graph(inputs, nodes, graph.outputs, constants, opaque, graph.steering).pruned(graph.outputs)
    return cut, {name: sources[each] for name, each in inputs.items()}


def _dtype_before_widening(graph: Graph, name: str) -> torch.dtype:
    """Returns the narrowest dtype that an output had, back to the last operator that was no copy or cast."""
    value = graph.outputs[name]
    dtype = value.dtype
    while (node := graph.producers.get(value)) and (node.is_view or node.name in _COPIES) and node.operands[0].is_float:
        value = node.operands[0]
        dtype = max(dtype, value.dtype, key=roundoff_of)
    return dtype
