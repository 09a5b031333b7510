"""The outputs of one call of a reference, and the choice of a comparator for each."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

import torch

from ..calls.inputs import Arguments, is_inexact
from ..calls.memory import require_room
from ..calls.outputs import Outputs
from ..model.comparator import Comparator, Difference
from . import elements
from .allowance import Allowance
from .choices import Choices
from .comparators import AllowanceComparator, ExactComparator, LastBitComparator, StepComparator, Tally
from .derived import RoundingModel
from .pieces import Run
from .runs import SimulatedRuns, Term
from .uniqueness import Unique, is_one_addition, uniqueness

_BYTES_PER_ELEMENT = 128  # of the float64 tensors that are alive at once


class Leniency(NamedTuple):
    """The facts about a table, a kernel and a case that decide how much rounding is allowed."""

    precision: str | None = None  # "exact", or a format that the kernel may round to
    is_drop_in: bool = False  # the kernel promises to cast as torch does, as kbench's own do
    is_stressed: bool = False  # by values that may be ill-conditioned, where only a gross fault counts

    @property
    def is_exact(self) -> bool:
        return self.precision == "exact"


class Effort(NamedTuple):
    """How much work a comparison may do."""

    wants_margin: bool = False  # of a result that passes at a glance, too
    estimates: int | None = None  # of an allowance, at most
    wants_every_fault: bool = True  # or else the first wrong part of an output ends the search

    def after(self, so_far: Iterable[Tally]) -> "Effort":
        """Returns the effort for the next part of a large output. Once it is wrong, only the further places matter."""
        return self._replace(wants_margin=False, estimates=2 if any(x.is_wrong for x in so_far) else self.estimates)

    def is_done(self, so_far: Iterable[Tally]) -> bool:
        return not self.wants_every_fault and any(each.is_wrong for each in so_far)


@dataclass(frozen=True)
class ReferenceOutputs:
    """The outputs of one call of a reference, with what it takes to run that call again."""

    run: Run
    inputs: Callable[[], Arguments]  # as they were before the call
    outputs: Outputs
    leniency: Leniency
    written: Collection[str] = ()
    numbers: Collection[str] = ()  # the outputs that were Python's or NumPy's scalars
    terms: Sequence[Term] = ()  # whose sum each output is
    pieces: int = 1  # of the call that this is one of
    follows_ties: bool = True

    def compare(self, got: Outputs, effort: Effort) -> Iterator[tuple[str, Difference]]:
        """Yields the difference of each output that is not bitwise equal to the reference's.

        Choosing a comparator runs the reference again.
        """
        if names := [name for name, each in self.outputs.items() if not elements.same_bits(got[name], each)]:
            yield from self._compare_differing(got, names, effort)

    def _compare_differing(self, got: Outputs, names: list[str], effort: Effort) -> Iterator[tuple[str, Difference]]:
        if tied := self._with_ties_of(got, names):
            yield from tied.compare(got, effort)
        else:
            yield from ((name, self._compare_windows(name, got[name], effort)) for name in names)

    def may_vary(self, name: str) -> bool:
        return self._comparator(name, (), Effort()).may_vary()

    def _allowances(self, name: str, window: elements.Window) -> Iterator[Allowance]:
        """Yields ever better estimates of the tolerance for a window of one output."""
        expected = self.outputs[name][window]
        require_room(_BYTES_PER_ELEMENT * expected.numel(), expected.device)
        yield from self._rounding.allowances(name, window)

    @cached_property
    def unique(self) -> Unique | None:
        """The sense in which the floating outputs have one right answer, or None if they may round differently."""
        if self.leniency.precision:
            return Unique.IN_BITS if self.leniency.is_exact else None
        inputs = self.terms[0][0] if self.terms else self.inputs()
        return uniqueness(self.run, inputs.with_copies_of(self.written), self.leniency.is_drop_in)

    @property
    def has_ties(self) -> bool:
        """Whether an output holds the indices of a selection."""
        return not all(map(is_inexact, self.outputs.values())) and bool(self._choices and self._choices.has_ties)

    def _compare_windows(self, name: str, got: torch.Tensor, effort: Effort) -> Difference:
        most = elements.window_within(got.numel() * self.pieces)
        if got.numel() <= 2 * most:
            return self._comparator(name, (), effort).compare(got)
        tally = Tally(got)
        for window in elements.windows(got.shape, most):
            tally.add(window, self._comparator(name, window, effort).compare(got[window]))
            if (effort := effort.after([tally])).is_done([tally]):
                break
        return tally.difference

    def _comparator(self, name: str, window: elements.Window, effort: Effort) -> Comparator:
        expected = self.outputs[name][window]
        if self._is_exact(name):
            return ExactComparator(expected, expected.is_floating_point() and self.unique is Unique.IN_VALUE)
        if self._is_stepped(name):
            return self._steps(name, window)

        def allowances() -> Iterable[Allowance]:
            return islice(self._allowances(name, window), effort.estimates)

        widen = partial(self._widen, name, window)
        within = AllowanceComparator(expected, allowances, lambda: self._rounding.runs.is_sum(name), widen)
        return LastBitComparator(expected, within, effort.wants_margin)

    def _is_exact(self, name: str) -> bool:
        if not self.outputs[name].is_floating_point():
            return self._choices is None
        return bool(self.unique)

    def _is_stepped(self, name: str) -> bool:
        """Whether an output holds integers or quantised fp8. fp8 straight from `_scaled_mm` counts as a float."""
        output = self.outputs[name]
        return not (
            is_inexact(output) or (output.is_floating_point() and self._choices and name in self._choices.rounded)
        )

    def _steps(self, name: str, window: elements.Window) -> StepComparator:
        expected, nudged = self.outputs[name], self._choices.nudged if self._choices else []
        others = [each[name][window] for each in nudged if each[name].shape == expected.shape]
        return StepComparator(expected[window], others)

    def _widen(self, name: str, window: elements.Window, allowance: Allowance) -> Allowance | None:
        return self._steps(name, window).widen(allowance)

    @cached_property
    def _rounding(self) -> RoundingModel:
        runs = SimulatedRuns(self.run, self.inputs(), self.outputs, self.terms, self.leniency.is_stressed)
        has_one_formula = not self.terms and is_one_addition(self.run, self.inputs().with_copies_of(self.written))
        return RoundingModel(runs, self.leniency.precision, self.numbers, self.pieces, has_one_formula)

    @cached_property
    def _choices(self) -> Choices | None:
        if self.leniency.is_exact or self.terms:
            return None
        return Choices(self.run, self.inputs(), self.written, self.leniency.precision)

    def _with_ties_of(self, got: Outputs, differing: Collection[str]) -> "ReferenceOutputs | None":
        if not self.follows_ties or all(is_inexact(self.outputs[name]) for name in differing) or not self._choices:
            return None
        if not (run := self._choices.following(got)):
            return None
        outputs = run(self.inputs().with_copies_of(self.written))
        return replace(self, run=run, outputs={name: outputs[name] for name in self.outputs}, follows_ties=False)
