"""The outputs of one call of a reference, and the choice of a comparator for each."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from typing import NamedTuple

import torch

from ...model.comparator import Comparator, Difference
from ...model.op import Inexact
from ..indices import checked_indices
from ..inputs import Arguments, is_inexact
from ..memory import is_out_of_memory, require_room
from ..outputs import Outputs
from . import elements, ties
from .allowance import Allowance
from .comparators import AllowanceComparator, ExactComparator, LastBitComparator, StepComparator, Tally
from .decisions import measure_leeway
from .declared import declared_allowance
from .derived import RoundingModel
from .pieces import Piece, Role, Run, Split, find_split
from .runs import SimulatedRuns, Term
from .steps import nudged_outputs
from .uniqueness import Unique, uniqueness

_BYTES_PER_ELEMENT = 128  # of the float64 tensors that are alive at once


class Leniency(NamedTuple):
    """What a table says of rounding."""

    is_exact: bool = False
    precision: str | None = None
    inexact: Inexact | None = None


class Effort(NamedTuple):
    wants_margin: bool = False  # of a result that passes at a glance, too
    estimates: int | None = None  # of an allowance, at most
    wants_every_fault: bool = True  # or else the first wrong part of an output ends the search

    def after(self, so_far: Iterable[Tally]) -> "Effort":
        """For a further part of a large output. Once it is wrong, all that is left to learn is where else."""
        return self._replace(wants_margin=False, estimates=1 if any(x.is_wrong for x in so_far) else self.estimates)

    def is_done(self, so_far: Iterable[Tally]) -> bool:
        return not self.wants_every_fault and any(each.is_wrong for each in so_far)


@dataclass(frozen=True)
class ReferenceOutputs:
    run: Run
    inputs: Callable[[], Arguments]  # as they were before the call
    outputs: Outputs
    leniency: Leniency
    written: Collection[str] = ()
    numbers: Collection[str] = ()  # the outputs that were Python's or NumPy's scalars
    terms: Sequence[Term] = ()  # whose sum each output is
    pieces: int = 0  # of the call that this is a part of; 0 for a whole call
    follows_ties: bool = True

    def compare(self, got: Outputs, effort: Effort) -> Iterator[tuple[str, Difference]]:
        """For each output that is not the reference's to the bit. Choosing a comparator runs the reference again."""
        names = [name for name, each in self.outputs.items() if not elements.same_bits(got[name], each)]
        if names and self._split:
            yield from self._compare_in_pieces(self._split, {name: got[name] for name in self.outputs}, names, effort)
        elif names and (tied := self._with_ties_of(got, names)):
            yield from tied.compare(got, effort)
        else:
            yield from ((name, self._compare_windows(name, got[name], effort)) for name in names)

    def may_vary(self, name: str) -> bool:
        if self._split:
            is_by_rows = name in self._by_rows
            return (self._of_piece(self._split.pieces[0]) if is_by_rows else self._rest_with(name)).may_vary(name)
        return self._comparator(name, (), Effort()).may_vary() or self.has_ties

    def allowances(self, name: str, window: elements.Window = ()) -> Iterator[Allowance]:
        """Ever better estimates; none where the answer is unique."""
        expected = self.outputs[name][window]
        if not expected.numel() or self._is_exact(name):
            return
        require_room(_BYTES_PER_ELEMENT * expected.numel(), expected.device)
        if self._is_stepped(name):
            yield from self._steps(name, window).as_allowance()
        elif (inexact := self.leniency.inexact) and (working := self._working_dtype):
            yield declared_allowance(expected, inexact, self.inputs(), working, lambda x: self.run(x)[name])
        else:
            yield from self._rounding.allowances(name, window)

    def widest_allowance(self, name: str) -> Allowance | None:
        *_, last = None, *self.allowances(name)
        return last if last is None or self._is_stepped(name) else self._widen(name, (), last) or last

    @cached_property
    def unique(self) -> Unique | None:
        """Of floats, wherever the table declares no intermediates."""
        if self.leniency.is_exact or self.leniency.precision:
            return Unique.IN_BITS if self.leniency.is_exact else None
        return uniqueness(self.run, self.terms[0][0].with_copies_of(self.written) if self.terms else self._copies())

    @property
    def has_ties(self) -> bool:
        """Whether an output holds the indices of a selection."""
        return self._has_decisions and not all(map(is_inexact, self.outputs.values())) and bool(self._places)

    # One output

    def _compare_windows(self, name: str, got: torch.Tensor, effort: Effort) -> Difference:
        most = elements.window_within(got.numel() * (self.pieces or 1))
        if got.numel() <= 2 * most or self._working_dtype:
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
            return islice(self.allowances(name, window), effort.estimates)

        if self.unique:
            return AllowanceComparator(expected, allowances, is_sum=lambda: False)
        widen = partial(self._widen, name, window)
        within = AllowanceComparator(expected, allowances, lambda: self._rounding.runs.is_sum(name), widen)
        return LastBitComparator(expected, within, effort.wants_margin)

    def _is_exact(self, name: str) -> bool:
        if not self.outputs[name].is_floating_point():
            return not self._has_decisions
        return bool(self.unique and not self._working_dtype)

    def _is_stepped(self, name: str) -> bool:
        """fp8 that comes straight out of an operator such as `_scaled_mm` is judged as wider floats are."""
        output = self.outputs[name]
        return not (is_inexact(output) or (output.is_floating_point() and name in self._surveyed[2]))

    def _steps(self, name: str, window: elements.Window) -> StepComparator:
        expected = self.outputs[name]
        others = [each[name][window] for each in self._nudged if each[name].shape == expected.shape]
        return StepComparator(expected[window], others)

    def _widen(self, name: str, window: elements.Window, allowance: Allowance) -> Allowance | None:
        return self._steps(name, window).widen(allowance)

    @cached_property
    def _working_dtype(self) -> torch.dtype | None:
        """That the table's declared intermediates may be rounded to in this call."""
        return self.inputs().apply(self.leniency.inexact.working_dtype) if self.leniency.inexact else None

    @cached_property
    def _rounding(self) -> RoundingModel:
        runs = SimulatedRuns(self.run, self.inputs(), self.outputs, self.terms)
        return RoundingModel(runs, self.leniency.precision, self.numbers, self.pieces or 1)

    def _copies(self) -> Arguments:
        return self.inputs().with_copies_of(self.written)

    # Decisions

    @property
    def _has_decisions(self) -> bool:
        return not (self.leniency.is_exact or self.terms)

    @cached_property
    def _surveyed(self) -> tuple[ties.TieSurvey, Outputs, Collection[str]]:
        """With the indices that each output holds, and the outputs that are rounded."""
        inputs, survey = self._copies(), ties.TieSurvey()
        try:
            with survey:
                outputs = self.run(inputs)
        except Exception as error:  # it does something that cannot be watched
            if is_out_of_memory(error):
                raise
            return ties.TieSurvey(), {}, ()
        places = {name: survey.places_of(each) for name, each in outputs.items() if name in self.outputs}
        rounded = [name for name, each in outputs.items() if survey.is_rounded(each)]
        return survey, {name: each for name, each in places.items() if each is not None}, rounded

    @property
    def _places(self) -> Outputs:
        return self._surveyed[1]

    @cached_property
    def _leeway(self) -> Callable[[int], torch.Tensor]:
        return cache(measure_leeway(self.run, self.inputs(), self._surveyed[0], self.leniency.precision))

    @cached_property
    def _nudged(self) -> list[Outputs]:
        if not (self._has_decisions and self._surveyed[0].positions):
            return []
        with checked_indices(self.inputs(), always=True):
            return nudged_outputs(self.run, self._copies, self._surveyed[0], self._leeway)

    def _with_ties_of(self, got: Outputs, differing: Collection[str]) -> "ReferenceOutputs | None":
        if not self.follows_ties or all(is_inexact(self.outputs[name]) for name in differing) or not self.has_ties:
            return None
        if not (run := ties.with_choices_of(got, self.run, self._surveyed[0], self._places, self._leeway)):
            return None
        outputs = run(self._copies())
        return replace(self, run=run, outputs={name: outputs[name] for name in self.outputs}, follows_ties=False)

    # A large call

    @cached_property
    def _split(self) -> Split | None:
        if self.pieces or (self.leniency.is_exact and not self._working_dtype):
            return None
        tensors = [*self.inputs().tensors().values(), *self.outputs.values()]
        if all(each.numel() <= elements.LARGE for each in tensors):
            return None
        return find_split(self.run, self.inputs(), self.outputs, self.written)

    @property
    def _by_rows(self) -> dict[str, Role]:
        return {name: role for name, role in self._split.roles.items() if role.dim is not None} if self._split else {}

    def _compare_in_pieces(
        self, split: Split, got: Outputs, names: Sequence[str], effort: Effort
    ) -> Iterator[tuple[str, Difference]]:
        tallies, each_effort = {name: Tally(got[name]) for name in names if name in self._by_rows}, effort
        for piece in split.pieces if tallies else ():
            windows = {name: role.window(piece) for name, role in self._by_rows.items()}
            parts = {name: got[name][window] for name, window in windows.items()}
            for name, difference in self._of_piece(piece).compare(parts, each_effort):
                tallies.setdefault(name, Tally(got[name])).add(windows[name], difference)
            if (each_effort := effort.after(tallies.values())).is_done(tallies.values()):
                break
        yield from ((name, each.difference) for name, each in tallies.items())
        for rest in self._rests:
            yield from rest.compare(got, effort)

    def _of_piece(self, piece: Piece) -> "ReferenceOutputs":
        assert self._split
        outputs = {name: self.outputs[name][role.window(piece)] for name, role in self._by_rows.items()}
        run = partial(_scaled, self.run, {name: role.factor(piece) for name, role in self._by_rows.items()})
        return replace(self, run=run, inputs=lambda: piece.arguments, outputs=outputs, pieces=len(self._split.pieces))

    @cached_property
    def _rests(self) -> list["ReferenceOutputs"]:
        """For the outputs that are sums over the pieces, and for those that need the whole call."""
        assert self._split
        summed = {name: role for name, role in self._split.roles.items() if role.dim is None}
        terms = [(x.arguments, {name: role.factor(x) for name, role in summed.items()}) for x in self._split.pieces]
        others = {name: each for name, each in self.outputs.items() if name not in self._split.roles}
        sums = replace(self, outputs={name: self.outputs[name] for name in summed}, terms=terms, pieces=1)
        return [sums, replace(self, outputs=others, pieces=1)]

    def _rest_with(self, name: str) -> "ReferenceOutputs":
        return next(each for each in self._rests if name in each.outputs)


def _scaled(run: Run, factors: dict[str, float], arguments: Arguments) -> Outputs:
    outputs = run(arguments)
    return {name: outputs[name] if factor == 1 else outputs[name] * factor for name, factor in factors.items()}
