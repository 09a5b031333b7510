"""Decides in which ways a right kernel may round on its way to each output. `estimates` gives their tolerances."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import torch

from ..graph import Graph
from . import elements
from .allowance import ROUNDING, Allowance
from .estimates import Estimates, Model
from .rounding import Noise, Sites
from .simulation import Simulation
from .structure import coarsest_casts, operand_roundoff, outputs_of_products, roundoff_of

FINEST_NOISE = 2.0**-40  # float64 can still measure its effect


@dataclass(frozen=True)
class Tolerance:
    """Derives the tolerances of one call's outputs from a simulation of its reference."""

    simulation: Simulation
    is_backward: bool = False
    is_stressed: bool = False  # by values that may be ill-conditioned, where only a gross fault counts
    numbers: Collection[str] = ()  # the outputs that were Python's or NumPy's scalars
    pieces: int = 1  # of the call that this is one of

    def models(self, name: str, precision: str | None, window: elements.Window = ()) -> list[Iterable[Allowance]]:
        """Returns the tolerances of a window of one output, one for each way in which a right kernel may round.

        The strictest comes first. Each is a series of ever better estimates, and a right result meets at least one.
        """
        graph, declared = self._graph, ROUNDING.get(precision or "", 0.0)
        by_casts = 0.0 if name in self.numbers else coarsest_casts(graph)[name]
        working = max(roundoff_of(self._dtype_of(name)), min(by_casts, ROUNDING["bf16"]))
        if declared > ROUNDING["bf16"] and name in outputs_of_products(graph):  # fp8 is for tensor cores
            ways = [(working, Sites.INTERMEDIATES), (declared, Sites.FACTORS)]
        else:
            ways = [(max(working, declared), Sites.EVERYWHERE if declared >= working else Sites.INTERMEDIATES)]
            if ways[0][0] < ROUNDING["bf16"] and (of_inputs := operand_roundoff(graph, name)) > ways[0][0]:
                ways.append((of_inputs, Sites.NARROWED_FACTORS))

        def estimates(roundoff: float, sites: Sites) -> Estimates:
            noise = Noise(max(roundoff, FINEST_NOISE), sites, self.is_stressed, self.is_backward)
            model = Model(noise, roundoff, ways[0][0], self._dtype_of(name), precision)
            return Estimates(self.simulation, name, window, model, self.pieces)

        return [estimates(*each) for each in ways]

    @property
    def _graph(self) -> Graph:
        return self.simulation.terms[0].graph

    def _dtype_of(self, name: str) -> torch.dtype:
        """Returns an output's dtype. A Python float has that of the tensor that it came from."""
        if name not in self.numbers:
            return self.simulation.expected[name].dtype
        graph = self._graph
        value = graph.outputs[name]
        if value in graph.producers:
            return graph.producers[value].operands[0].dtype
        inputs = (each.dtype for each in graph.inputs.values() if each.is_float and each.dtype.itemsize > 1)
        return value.dtype if value.dtype is not torch.float64 else max(inputs, key=roundoff_of, default=value.dtype)
