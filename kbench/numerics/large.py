"""Judges the outputs of a large call piece by piece, so that none of its tensors is ever widened whole."""

from collections.abc import Iterator
from dataclasses import fields
from functools import cached_property, partial
from typing import Any

from ..calls.inputs import Arguments
from ..calls.outputs import Outputs
from ..model.comparator import Difference
from . import elements
from .comparators import Tally
from .pieces import Piece, Role, Run, Split, find_split
from .reference_outputs import Effort, ReferenceOutputs


class OutputsInPieces(ReferenceOutputs):
    """A `ReferenceOutputs` that compares a large call piece by piece, if the call can be cut."""

    def _compare_differing(self, got: Outputs, names: list[str], effort: Effort) -> Iterator[tuple[str, Difference]]:
        if not self._split:
            yield from super()._compare_differing(got, names, effort)
            return
        tallies = {name: Tally(got[name]) for name in self._by_rows}
        each_effort = effort
        for piece in self._split.pieces if tallies else ():
            windows = {name: role.window(piece) for name, role in self._by_rows.items()}
            parts = {name: got[name][window] for name, window in windows.items()}
            for name, difference in self._of_piece(piece).compare(parts, each_effort):
                if name in tallies:
                    tallies[name].add(windows[name], difference)
            # From here on the effort is less, which is enough only for an output that is known to be wrong.
            tallies = {name: each for name, each in tallies.items() if each.is_wrong} or tallies
            if (each_effort := effort.after(tallies.values())).is_done(tallies.values()):
                break
        yield from ((name, each.difference) for name, each in tallies.items())
        for rest in self._rests:
            yield from rest.compare(got, effort)

    def may_vary(self, name: str) -> bool:
        if not self._split:
            return super().may_vary(name)
        parts = [self._of_piece(self._split.pieces[0]), *self._rests]
        return next(each for each in parts if name in each.outputs).may_vary(name)

    @property
    def has_ties(self) -> bool:
        if not self._split:
            return super().has_ties
        return any(each.has_ties for each in (self._of_piece(self._split.pieces[0]), *self._rests))

    @cached_property
    def _split(self) -> Split | None:
        if self.leniency.is_exact:  # a bitwise comparison widens nothing
            return None
        tensors = [*self.inputs().tensors().values(), *self.outputs.values()]
        if all(each.numel() <= elements.LARGE for each in tensors):
            return None
        return find_split(self.run, self.inputs(), self.outputs, self.written)

    @cached_property
    def _by_rows(self) -> dict[str, Role]:
        assert self._split
        return {name: role for name, role in self._split.roles.items() if role.dim is not None}

    def _of_piece(self, piece: Piece) -> ReferenceOutputs:
        assert self._split
        outputs = {name: self.outputs[name][role.window(piece)] for name, role in self._by_rows.items()}
        run = partial(_scaled, self.run, {name: role.factor(piece) for name, role in self._by_rows.items()})
        return self._part(run=run, inputs=lambda: piece.arguments, outputs=outputs, pieces=len(self._split.pieces))

    @cached_property
    def _rests(self) -> list[ReferenceOutputs]:
        """The comparisons of the outputs that are sums over the pieces, and of those that need the whole call."""
        assert self._split
        summed = {name: role for name, role in self._split.roles.items() if role.dim is None}
        terms = [(x.arguments, {name: role.factor(x) for name, role in summed.items()}) for x in self._split.pieces]
        others = {name: each for name, each in self.outputs.items() if name not in self._split.roles}
        return [self._part(outputs={x: self.outputs[x] for x in summed}, terms=terms), self._part(outputs=others)]

    def _part(self, **changes: Any) -> ReferenceOutputs:
        return ReferenceOutputs(**{each.name: getattr(self, each.name) for each in fields(self)} | changes)


def _scaled(run: Run, factors: dict[str, float], arguments: Arguments) -> Outputs:
    outputs = run(arguments)
    return {name: outputs[name] if factor == 1 else outputs[name] * factor for name, factor in factors.items()}
