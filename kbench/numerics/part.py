"""Some or all of a call's outputs, with the graph that gives them, and the choice of a comparator for each."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import torch

from ..calls.inputs import is_inexact
from ..calls.memory import require_room
from ..calls.outputs import Outputs
from ..graph import Graph, Replay
from ..model.comparator import Comparator, Difference
from ..model.op import Precision
from ..model.outcome import Remark
from ..model.workspace import Workspace
from . import elements
from .allowance import ROUNDING, Allowance
from .choices import Choices
from .comparators import AllowanceComparator, ExactComparator, LastBitComparator, StepComparator, Tally
from .simulation import Rerun, Simulation, Term
from .structure import opaque_outputs
from .tolerance import Tolerance
from .uniqueness import Unique, only_moves, uniqueness
from .winners import has_collisions, with_winners_of

_BYTES_PER_ELEMENT = 128  # of the float64 tensors that are alive at once
_MAX_TERMS_OF_A_FORMULA = 4  # a longer sum may be done with atomic additions


class Leniency(NamedTuple):
    """The facts about a table, a kernel and a case that decide how much rounding is allowed."""

    precision: Precision = None  # "exact", or a format that the kernel may round to; in a dict, by the names of outputs
    is_drop_in: bool = False  # the kernel promises to cast as torch does, as kbench's own do
    is_stressed: bool = False  # by values that may be ill-conditioned, where only a gross fault counts

    def precision_of(self, name: str) -> str | None:
        return self.precision.get(name) if isinstance(self.precision, Mapping) else self.precision

    @property
    def coarsest(self) -> str | None:
        """The precision that allows the most rounding, of any output."""
        if not isinstance(self.precision, Mapping):
            return self.precision
        return max(self.precision.values(), key=lambda each: ROUNDING.get(each, 0.0), default=None)


class Effort(NamedTuple):
    """How much work a comparison may do."""

    wants_margin: bool = False  # of a result that passes at a glance, too
    estimates: int | None = None  # of an allowance, at most
    wants_every_fault: bool = True  # or else the first wrong part of an output ends the search

    def after(self, so_far: Iterable[Tally]) -> "Effort":
        """Returns the effort for the next part of a large output. After a failure, it only locates more of it."""
        return self._replace(wants_margin=False, estimates=2 if any(x.is_wrong for x in so_far) else self.estimates)

    def is_done(self, so_far: Iterable[Tally]) -> bool:
        return not self.wants_every_fault and any(each.is_wrong for each in so_far)


@dataclass
class Part:
    """A block of some outputs of a reference, or all of them, against which a kernel's are compared."""

    terms: Sequence[Term]  # whose sum each output is
    outputs: Outputs  # the reference's own
    workspace: Workspace
    is_backward: bool = False
    numbers: Collection[str] = ()  # the outputs that were Python's or NumPy's scalars
    windows: Mapping[str, elements.Window] = field(default_factory=dict)  # where each lies in the whole output
    pieces: int = 1  # of the call that this is one of
    label: str = ""  # such as "piece 3 of 8: "
    rerun: Rerun | None = None  # of the whole call, for outputs that its graph does not explain
    _followed: "Part | None" = field(default=None, init=False)

    def compare(self, got: Outputs, leniency: Leniency, effort: Effort) -> Iterator[tuple[str, Difference]]:
        """Yields the difference of each output in `got` that is not bitwise equal to the reference's."""
        part = self.following(got, leniency)
        for name in part._differing(got):
            yield name, part._compare_windows(name, got[name], leniency, effort)

    def following(self, got: Outputs, leniency: Leniency) -> "Part":
        """Returns this part with the kernel's own choices of winners, ties and steps, as far as those are fair."""
        part = self
        for choose in (Part._with_winners_of, Part._with_ties_of, Part._with_steps_of):
            if part._differing(got) and len(self.terms) == 1 and (graph := choose(part, got, leniency)):
                part = part._with_graph(graph)
        return part

    def blocks_of(self, whole: Outputs) -> Outputs:
        """Returns the blocks of a kernel's outputs that belong to this part."""
        return {name: whole[name][self.windows.get(name, ())] for name in self.outputs if name in whole}

    def may_vary(self, name: str, leniency: Leniency) -> bool:
        """Whether two calls of a right kernel may give other values for an output."""
        return has_collisions(*self.terms[0]) or self._comparator(name, (), leniency, Effort()).may_vary()

    def has_ties(self, leniency: Leniency) -> bool:
        """Whether an output holds the indices of a selection."""
        choices = None if all(map(is_inexact, self.outputs.values())) else self._choices(leniency)
        return bool(choices and choices.has_ties)

    @cached_property
    def simulation(self) -> Simulation:
        return Simulation(self.terms, self.outputs, self.workspace, self.label, self.rerun)

    def is_exact(self, name: str, leniency: Leniency) -> bool:
        """Whether an output has one right answer."""
        if precision := leniency.precision_of(name):
            return precision == "exact"
        graph, is_float = self.terms[0].graph, self.outputs[name].is_floating_point()
        return is_float and (bool(uniqueness(graph, leniency.is_drop_in)) or only_moves(graph, name))

    def _differing(self, got: Outputs) -> list[str]:
        return [name for name, each in self.outputs.items() if name in got and not elements.same_bits(got[name], each)]

    def _with_graph(self, graph: Graph) -> "Part":
        """Returns this part as another graph gives it. The latest is kept, since a kernel tends to choose alike."""
        term = self.terms[0]._replace(graph=graph)
        outputs = Replay().run(*term)
        if not (self._followed and elements.identical(self._followed.outputs, outputs)):
            self._followed = replace(self, terms=[term], outputs=outputs, workspace=Workspace(), rerun=None)
        return self._followed

    def _with_winners_of(self, got: Outputs, leniency: Leniency) -> Graph | None:
        return with_winners_of(*self.terms[0], got)

    def _with_ties_of(self, got: Outputs, leniency: Leniency) -> Graph | None:
        indices = [x for x in self._differing(got) if not (is_inexact(self.outputs[x]) or self.is_exact(x, leniency))]
        choices = self._choices(leniency) if indices else None
        return choices.with_ties_of(got) if choices else None

    def _with_steps_of(self, got: Outputs, leniency: Leniency) -> Graph | None:
        has_steps = len(self.outputs) > 1 and not all(map(is_inexact, self.outputs.values()))
        choices = self._choices(leniency) if has_steps and leniency.precision != "exact" else None
        return choices.with_steps_of(got) if choices else None

    def _compare_windows(self, name: str, got: torch.Tensor, leniency: Leniency, effort: Effort) -> Difference:
        most = elements.window_within(got.numel() * self.pieces)
        if got.numel() <= 2 * most:
            return self._comparator(name, (), leniency, effort).compare(got)
        tally = Tally(got)
        for window in elements.windows(got.shape, most):
            tally.add(window, self._comparator(name, window, leniency, effort).compare(got[window]))
            if (effort := effort.after([tally])).is_done([tally]):
                break
        return tally.difference

    def _comparator(self, name: str, window: elements.Window, leniency: Leniency, effort: Effort) -> Comparator:
        expected, precision = self.outputs[name][window], leniency.precision_of(name)
        if self.is_exact(name, leniency):
            is_in_bits = uniqueness(self.terms[0].graph, leniency.is_drop_in) is Unique.IN_BITS and not self.is_backward
            return ExactComparator(expected, either_zero=not (precision or is_in_bits))
        if self._is_stepped(name, leniency):
            return self._steps(name, window, leniency)
        tolerance = Tolerance(self.simulation, self.is_backward, leniency.is_stressed, self.numbers, self.pieces)

        def models() -> list[Iterable[Allowance]]:
            require_room(_BYTES_PER_ELEMENT * expected.numel(), expected.device)
            return [islice(each, effort.estimates) for each in tolerance.models(name, precision, window)]

        def is_sum() -> bool:
            return self.simulation.is_opaque(name) or self.simulation.summed_terms(name) > _MAX_TERMS_OF_A_FORMULA

        within = AllowanceComparator(expected, models, is_sum, partial(self._widen, name, window, leniency))
        return LastBitComparator(expected, within, effort.wants_margin)

    def _is_stepped(self, name: str, leniency: Leniency) -> bool:
        """Whether an output holds integers or quantised fp8. fp8 straight from `_scaled_mm` counts as a float."""
        if is_inexact(output := self.outputs[name]):
            return False
        return not (output.is_floating_point() and (choices := self._choices(leniency)) and name in choices.rounded)

    def _steps(self, name: str, window: elements.Window, leniency: Leniency) -> StepComparator:
        expected, nudged = self.outputs[name], choices.nudged if (choices := self._choices(leniency)) else []
        others = [each[name][window] for each in nudged if each[name].shape == expected.shape]
        is_opaque = name in opaque_outputs(self.terms[0].graph)
        return StepComparator(expected[window], others, (Remark.OPAQUE_REFERENCE,) if is_opaque else ())

    def _widen(self, name: str, window: elements.Window, leniency: Leniency, allowance: Allowance) -> Allowance | None:
        return self._steps(name, window, leniency).widen(allowance)

    def _choices(self, leniency: Leniency) -> Choices | None:
        if len(self.terms) > 1:
            return None
        if (precision := leniency.coarsest) not in self._choices_by_precision:
            self._choices_by_precision[precision] = Choices(self.terms[0], precision)
        return self._choices_by_precision[precision]

    @cached_property
    def _choices_by_precision(self) -> dict[str | None, Choices]:
        return {}
