"""The outputs of one call of a reference, and their comparison with a kernel's, piece by piece if the call is large."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import torch

from ..calls.inputs import Arguments
from ..calls.memory import free_memory
from ..calls.outputs import Outputs
from ..graph import Cut, Graph, find_cut
from ..graph.operators import ATTENTION
from ..model.comparator import Difference
from ..model.outcome import Errors
from ..model.workspace import Workspace
from . import elements
from .allowance import ROUNDING
from .attention import is_long
from .comparators import Tally
from .errors import ErrorSums
from .part import Effort, Leniency, Part
from .recording import recorded_graph, still_holds, with_control_flow_pinned
from .reruns import rerun_errors
from .rounding import Noise, Sites
from .simulation import Term, finite
from .structure import roundoff_of
from .tolerance import FINEST_NOISE

Run = Callable[[Arguments], Outputs]

_MAX_CHEAP_NODES = 256  # a longer graph is a loop or a deep model, whose replays are bound by Python
_KEPT_BYTES_PER_ELEMENT = 40  # of an output whose simulation is kept: its float64 value, and usually eight runs in fp32
_MAX_KEPT_SHARE = 1 / 4  # of the free memory


class Standard(ABC):
    """The outputs of a reference, with the graph that gives them, against which a kernel's are compared."""

    outputs: Outputs
    leniency: Leniency

    @property
    @abstractmethod
    def whole(self) -> Part:
        """All the outputs as one part, with the graph of the whole call."""

    def compare(
        self, got: Outputs, effort: Effort, leniency: Leniency | None = None
    ) -> Iterator[tuple[str, Difference]]:
        """Yields the difference of each output in `got` that is not bitwise equal to the reference's."""
        differing = [name for name, x in self.outputs.items() if name in got and not elements.same_bits(got[name], x)]
        for group in self._groups if differing else ():
            if any(name in group[0].outputs for name in differing):
                yield from self._compare_group(group, got, leniency or self.leniency, effort)

    def accepts(self, got: Outputs, leniency: Leniency | None = None) -> bool:
        """Whether all the outputs in `got` are right. Stops at the first wrong part."""
        return all(each.wrong is None for _, each in self.compare(got, Effort(wants_every_fault=False), leniency))

    def _compare_group(
        self, group: list[Part], got: Outputs, leniency: Leniency, effort: Effort
    ) -> Iterator[tuple[str, Difference]]:
        if len(group) == 1:
            yield from group[0].compare(got, leniency, effort)
            return
        tallies, each_effort = {name: Tally(got[name]) for name in group[0].outputs if name in got}, effort
        for part in map(self._to_work_on, group):
            for name, difference in part.compare(part.blocks_of(got), leniency, each_effort):
                if name in tallies:
                    tallies[name].add(part.windows[name], difference)
            # From here on the effort is less, which is enough only for an output that is known to be wrong.
            tallies = {name: each for name, each in tallies.items() if each.is_wrong} or tallies
            if (each_effort := effort.after(tallies.values())).is_done(tallies.values()):
                break
        yield from ((name, each.difference) for name, each in tallies.items())

    def expected_of(self, name: str, got: Outputs) -> torch.Tensor:
        """Returns the reference's output, as it is with the kernel's own fair choices of winners, ties and steps."""
        expected = self.outputs[name]
        for part in map(self._to_work_on, self._group_of(name)):
            if (followed := part.following(part.blocks_of(got), self.leniency)) is not part:
                expected = expected.clone() if expected is self.outputs[name] else expected
                expected[part.windows.get(name, ())] = followed.outputs[name]
        return expected

    def errors(self, name: str, got: Outputs) -> tuple[Errors, Errors | None]:
        """Returns the errors of a kernel's float output against float64, and those of the reference's own.

        Where the answer is unique, or the reference cannot be replayed, the first are against the reference and the
        second are None.
        """
        kernel, reference, has_float64 = ErrorSums(), ErrorSums(), True
        for each in map(self._to_work_on, self._group_of(name)):
            part = each.following(blocks := each.blocks_of(got), self.leniency)
            expected, block = part.outputs[name], blocks[name]
            has_float64 = not (part.is_exact(name, self.leniency) or part.simulation.is_opaque(name))
            exact = part.simulation.exact[name] if has_float64 else expected
            kernel.add(block, exact)
            reference.add(expected, exact)
        return kernel.errors, reference.errors if has_float64 else None

    def right_answers(self, name: str) -> list[torch.Tensor]:
        """Returns two results that a right kernel could give: one rounded only at the end, and one after every step."""
        expected = self.outputs[name]
        once, always = expected.clone(), expected.clone()
        for part in map(self._to_work_on, self._group_of(name)):
            if not part.is_exact(name, self.leniency):
                roundoff = max(roundoff_of(expected.dtype), ROUNDING.get(self.leniency.precision_of(name) or "", 0))
                noise = Noise(max(roundoff, FINEST_NOISE), Sites.INTERMEDIATES, is_backward=part.is_backward)
                exact, window = part.simulation.exact[name], part.windows.get(name, ())
                once[window] = exact
                always[window] = exact + roundoff / noise.roundoff * finite(
                    part.simulation.as_written(noise).get(name, 0 * exact)
                )
        return [once, always]

    def may_vary(self, name: str) -> bool:
        """Whether two calls of a right kernel may give other values for an output."""
        return self._to_work_on(self._group_of(name)[0]).may_vary(name, self.leniency)

    @property
    def has_ties(self) -> bool:
        """Whether an output holds the indices of a selection."""
        return any(self._to_work_on(group[0]).has_ties(self.leniency) for group in self._groups)

    @property
    def is_costly(self) -> bool:
        """Whether a tolerance costs many runs of the reference: its graph is long, or has a long attention."""
        nodes = self.whole.terms[0].graph.nodes
        return len(nodes) > _MAX_CHEAP_NODES or any(x.name in ATTENTION and is_long(x) for x in nodes)

    @cached_property
    def _groups(self) -> list[list[Part]]:
        """The parts of the call. Those in one group are blocks of the same outputs."""
        graph = self.whole.terms[0].graph
        if graph.largest <= elements.LARGE:
            return [[self.whole]]
        if groups := self._cut(graph):
            return groups
        for name, output in self.outputs.items():  # each may have an axis of its own
            term = self.whole.terms[0]._replace(graph=graph.pruned([name]))
            groups += self._cut(term.graph) or [[replace(self.whole, terms=[term], outputs={name: output})]]
        return groups

    def _cut(self, graph: Graph) -> list[list[Part]]:
        """Returns the groups of a graph's outputs that lie in blocks and that are sums, or none if it has no cut."""
        wanted = math.ceil(graph.largest / elements.window_within(graph.largest))
        cut: Cut | None = find_cut(graph, wanted) if wanted > 1 else None
        # What is not cut is widened again for every piece.
        if not cut or (count := min(wanted, cut.units, graph.largest // max(cut.largest_uncut, 1))) < 2:
            return []
        pieces = cut.pieces(self.whole.terms[0].inputs, count)
        summed = {name: self.outputs[name] for name in graph.outputs if name not in pieces[0].windows}
        graphs = {each.graph for each in pieces}  # most pieces share one
        pruned = {each: each.pruned(pieces[0].windows) if summed else each for each in graphs}
        blocks = [
            replace(
                self.whole,
                terms=[Term(pruned[piece.graph], piece.inputs)],
                outputs={name: self.outputs[name][window] for name, window in piece.windows.items()},
                windows=piece.windows,
                pieces=count,
                rerun=None,
                label=f"piece {number} of {count}: ",
            )
            for number, piece in enumerate(pieces, 1)
        ]
        sums = replace(self.whole, terms=[Term(each.graph, each.inputs) for each in pieces], outputs=summed)
        return [group for group in (blocks, [sums]) if group[0].outputs]

    def _group_of(self, name: str) -> list[Part]:
        return next(group for group in self._groups if name in group[0].outputs)

    def _to_work_on(self, part: Part) -> Part:
        """Returns the part, or a copy whose simulation is freed with it if there is no room to keep them all."""
        return part if part.pieces == 1 or self._has_room_for_all else replace(part)

    @cached_property
    def _has_room_for_all(self) -> bool:
        needed = _KEPT_BYTES_PER_ELEMENT * sum(each.numel() for each in self.outputs.values())
        return needed < _MAX_KEPT_SHARE * free_memory(next(iter(self.outputs.values())).device)


@dataclass
class ReferenceOutputs(Standard):
    """The outputs of one call of a reference, with what it takes to record that call."""

    run: Run
    inputs: Callable[[], Arguments]  # as they were before the call
    outputs: Outputs
    leniency: Leniency
    written: Collection[str] = ()
    numbers: Collection[str] = ()  # the outputs that were Python's or NumPy's scalars
    workspace: Workspace = field(default_factory=Workspace)
    earlier: list[Graph] = field(default_factory=list)  # the latest graph of this case, shared with its other draws
    drawn: Collection[str] = ()  # the inputs that are random floats, for which neighbouring values would do as well

    @cached_property
    def whole(self) -> Part:
        inputs = self.inputs()
        if not self.earlier or not self._still_holds(graph := self.earlier[0], inputs):
            graph = self.workspace.remember(f"the graph of {list(self.outputs)}", partial(self._record, inputs))
            self.earlier[:] = [] if graph.opaque else [graph]
        term = Term(with_control_flow_pinned(graph, inputs.tensors()), inputs.tensors())
        run = partial(_on_copies, self.run, self.written)
        rerun = partial(rerun_errors, run, inputs, self.drawn) if self.drawn else None
        return Part([term], self.outputs, self.workspace, bool(inputs.parts.incoming), self.numbers, rerun=rerun)

    def _still_holds(self, graph: Graph, inputs: Arguments) -> bool:
        compute = partial(still_holds, graph, inputs.tensors(), self.outputs)
        return self.workspace.remember(f"whether the graph {graph.token} holds", compute)

    def _record(self, inputs: Arguments) -> Graph:
        self.workspace.report("recording the reference")
        copies = inputs.with_copies_of(self.written)
        return recorded_graph(partial(self.run, copies), copies.tensors(), inputs.tensors(), self.outputs)


class GraphOutputs(Standard):
    """The outputs of a graph that has already been recorded, as from a test."""

    def __init__(self, term: Term, outputs: Outputs, leniency: Leniency, is_backward: bool) -> None:
        self.outputs, self.leniency, self._term, self._is_backward = outputs, leniency, term, is_backward

    @cached_property
    def whole(self) -> Part:
        term = self._term._replace(graph=with_control_flow_pinned(*self._term))
        return Part([term], self.outputs, Workspace(), self._is_backward)


def _on_copies(run: Run, written: Collection[str], arguments: Arguments) -> Outputs:
    return run(arguments.with_copies_of(written))
