"""The float64 replays of a reference that show what rounding can do to one call. Each is made when first needed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import torch

from .._compat.runtime import quiet_vmap
from ..calls.memory import free_memory, is_out_of_memory, require_room
from ..calls.outputs import Outputs
from ..graph import Graph, Value, per_graph
from ..model.workspace import Workspace
from . import elements
from .float64 import InFloat64, in_float64, widened
from .recording import as_opaque
from .rounding import Noise, WithRoundings, inexact_constants, plan_for, stretches
from .stepwise import stepwise
from .structure import opaque_outputs, summed_terms

T = TypeVar("T")
Rerun = Callable[[Outputs, float, int], Outputs]  # gives the errors of some outputs for a roundoff and a seed

_MAX_CONSTANTS = 8
_BYTES_PER_LIVE_ELEMENT = 16  # in float64, and as much again for an operator's temporaries
# Runs share a replay if its time goes into calls and not arithmetic: many nodes, of few elements on average.
_MIN_NODES_TO_BATCH = 64
_MAX_BATCHED_ELEMENTS = {"cpu": 2**17, "cuda": 2**25}


class Term(NamedTuple):
    """A graph with its inputs. The outputs of a call are those of one term, or the sums of those of its pieces."""

    graph: Graph
    inputs: Mapping[str, torch.Tensor]


class Simulation:
    """Replays a reference's graph in float64, exactly and with simulated rounding, and keeps the float outputs."""

    def __init__(
        self,
        terms: Sequence[Term],
        expected: Outputs,
        workspace: Workspace,
        label: str = "",
        rerun: Rerun | None = None,
    ) -> None:
        """Takes the reference's own outputs as `expected`. `label` tells this part of a call from the others."""
        self.expected = {name: each for name, each in expected.items() if each.is_floating_point()}
        self._terms = [Term(_of_outputs(each.graph, tuple(self.expected)), each.inputs) for each in terms]
        self._workspace, self._label, self._rerun = workspace, label, rerun
        self._kept: dict[str, Any] = {}
        self._deviations: dict[Noise, list[Outputs]] = {}

    @property
    def exact(self) -> Outputs:
        """The outputs in float64."""
        return self._exact[0] or {name: each.double() for name, each in self.expected.items()}

    @cached_property
    def _exact(self) -> tuple[Outputs, bool]:
        """The float64 outputs, or none if the replay raises, and whether a step of it had to be narrow."""

        def compute() -> tuple[Outputs, bool]:
            replays = [InFloat64(in_float64(each.graph)) for each in self._terms]
            runs = zip(replays, self._terms, strict=True)
            outputs = self._summed(lambda: (replay.run(in_float64(x.graph), x.inputs) for replay, x in runs))
            return outputs, any(each.has_narrow_steps for each in replays)

        first = self._terms[0].graph
        require_room(_BYTES_PER_LIVE_ELEMENT * _most_live_elements(first), next(iter(self.expected.values())).device)
        return self._remembered("the reference in float64", compute)

    @cached_property
    def terms(self) -> Sequence[Term]:
        """The graphs that are simulated. If they cannot be replayed, the reference's outputs stand for them."""
        return (
            self._terms
            if self._exact[0]
            else [Term(as_opaque(self._terms[0].inputs, self.expected), self._terms[0].inputs)]
        )

    def is_opaque(self, name: str) -> bool:
        """Whether some of the way to an output could not be replayed in float64."""
        return self._exact[1] or name in opaque_outputs(self.terms[0].graph)

    def summed_terms(self, name: str) -> int:
        """Returns about how many terms are added up for one element of an output, over all the pieces."""
        return summed_terms(self.terms[0].graph)[name] * len(self.terms)

    @cached_property
    def input_rms(self) -> float:
        """The largest RMS of any float input, from a sample of its elements."""
        floats = (x for x in self._terms[0].inputs.values() if x.is_floating_point() and x.itemsize > 1 and x.numel())
        return max((float(finite(elements.sample(x).double()).square().mean().sqrt()) for x in floats), default=0.0)

    def batch_size(self, noise: Noise) -> int:
        """Returns how many runs may share one replay, which then costs little more than one alone."""
        graph, device = plan_for(self.terms[0].graph, noise).graph, next(iter(self.expected.values())).device
        if len(graph.nodes) < _MIN_NODES_TO_BATCH or graph.derived.get("cannot be batched"):
            return 1
        by_time = _MAX_BATCHED_ELEMENTS.get(device.type, 0) // _mean_elements(graph)
        return max(min(by_time, free_memory(device) // (_BYTES_PER_LIVE_ELEMENT * _most_live_elements(graph))), 1)

    def deviations(self, noise: Noise, runs: int) -> list[Outputs]:
        """Returns the errors of so many runs with random roundings."""
        known = self._deviations.setdefault(noise, [])
        if seeds := range(len(known), runs):
            known += self._remembered("simulated rounding", partial(self._random_runs, noise, seeds), noise, seeds)
        return known[:runs]

    def as_written(self, noise: Noise) -> Outputs:
        """Returns the errors that rounding to nearest even causes, as the dtype itself would."""
        return self._remembered("rounding to nearest", lambda: self._errors(partial(_rounded, noise, ())), noise)

    def by_constants(self, roundoff: float) -> list[Outputs]:
        """Returns the errors of rounding each constant of the reference in turn, as Triton rounds 0.1 to bf16."""

        def with_constant(constant: float, rounded: float, term: Term) -> Outputs:
            graph = stepwise(term.graph, roundoff, False)
            nodes = [
                node.mapped(lambda x: rounded if type(x) is float and x == constant else x) for node in graph.nodes
            ]
            return InFloat64(graph).run(replace(graph, nodes=nodes), term.inputs)

        def compute() -> list[Outputs]:
            constants = inexact_constants(stepwise(self.terms[0].graph, roundoff, False), roundoff)
            return [self._errors(partial(with_constant, *each)) for each in list(constants.items())[:_MAX_CONSTANTS]]

        return self._remembered("rounded constants", compute, roundoff)

    def jittered(self) -> Outputs:
        """Returns the float64 outputs for inputs with tiny noise added, which moves them off ties and zeros."""
        generator = torch.Generator("cpu").manual_seed(0)

        def jitter(value: Value, tensor: torch.Tensor) -> torch.Tensor:
            if not value.is_float:
                return tensor
            noise = torch.randn(tensor.shape, dtype=torch.float64, device="cpu", generator=generator).to(tensor.device)
            return widened(tensor).nan_to_num(torch.nan, 1e30, -1e30) * (1 + 1e-12 * noise) + 1e-30 * noise

        def run(term: Term) -> Outputs:
            graph = in_float64(term.graph)
            return InFloat64(graph).run(graph, {name: jitter(x, term.inputs[name]) for name, x in graph.inputs.items()})

        return self._summed(lambda: map(run, self.terms))

    def _random_runs(self, noise: Noise, seeds: range) -> list[Outputs]:
        found: list[Outputs] = []
        while rest := seeds[len(found) :]:
            self._workspace.report(f"{self._label}run {rest.start + 1} of {rest.stop} with simulated rounding")
            batch = rest[: self.batch_size(noise)]
            found += (
                self._batch(noise, batch)
                if batch[1:]
                else [self._errors(partial(_rounded, noise, stretches(batch[0])))]
            )
        opaque = {name: x for name, x in self.expected.items() if name in opaque_outputs(self.terms[0].graph)}
        if opaque and self._rerun:  # which shows what cancels, where the graph can only guess
            return [each | self._rerun(opaque, noise.roundoff, seed) for each, seed in zip(found, seeds, strict=True)]
        return found

    def _batch(self, noise: Noise, seeds: range) -> list[Outputs]:
        """Returns the errors of several runs from one replay, or none if `torch.vmap` cannot take the graph."""
        device = next(iter(self.expected.values())).device
        factors = torch.tensor(list(map(stretches, seeds)), dtype=torch.float64, device=device)
        if batch := self._errors(lambda term: quiet_vmap(lambda x: _rounded(noise, x.unbind(), term), factors)):
            return [{name: each[index].clone() for name, each in batch.items()} for index in range(len(seeds))]
        plan_for(self.terms[0].graph, noise).graph.derived["cannot be batched"] = True
        return []

    def _errors(self, run: Callable[[Term], Outputs]) -> Outputs:
        """Returns how far a replay's outputs lie from the exact ones. Large ones are narrowed, to save memory."""

        def dtype_of(expected: torch.Tensor) -> torch.dtype:
            if expected.dtype is torch.float64 or expected.numel() <= elements.WINDOW // 16:
                return torch.float64
            return torch.bfloat16 if expected.numel() > elements.LARGE else torch.float32

        outputs = self._summed(lambda: map(run, self.terms))
        return {name: (x - self.exact[name]).to(dtype_of(self.expected[name])) for name, x in outputs.items()}

    def _summed(self, runs: Callable[[], Any]) -> Outputs:
        """Returns the sum of the outputs of some replays, or no outputs if one of them raises."""
        total: Outputs = {}
        try:
            with torch.no_grad():
                for outputs in runs():
                    total = {name: total[name] + x if total else x.double() for name, x in outputs.items()}
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return {}
        return total

    def _remembered(self, activity: str, compute: Callable[[], T], *details: object) -> T:
        def reported() -> T:
            self._workspace.report(f"{self._label}{activity}")
            return compute()

        if (key := f"{self._label}{activity} of {list(self.expected)} {details}") not in self._kept:
            self._kept[key] = self._workspace.remember(key, reported)
        result: T = self._kept[key]
        return result


def finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num(0, 0, 0)


def _rounded(noise: Noise, factors: Sequence[Any], term: Term) -> Outputs:
    plan = plan_for(term.graph, noise)
    return WithRoundings(plan, noise.roundoff, factors).run(plan.graph, term.inputs)


@per_graph
def _of_outputs(graph: Graph, names: tuple[str, ...]) -> Graph:
    return graph if names == tuple(graph.outputs) else graph.pruned(names)


@per_graph
def _most_live_elements(graph: Graph) -> int:
    """Returns the most elements that a replay holds at once. Views count for nothing."""
    sizes = {each: each.numel for each in graph.sources}
    live = most = sum(sizes.values())
    for node, finished in zip(graph.nodes, graph.last_uses, strict=True):
        new = {x: x.numel for x in node.made if x not in sizes and not node.is_view}
        sizes |= new
        live += sum(new.values())
        most = max(most, live)
        live -= sum(sizes.get(each, 0) for each in finished)
    return most


@per_graph
def _mean_elements(graph: Graph) -> int:
    """Returns how many elements a node computes on average, and at least 1."""
    return sum(each.numel for node in graph.nodes if not node.is_view for each in node.made) // len(graph.nodes) or 1
