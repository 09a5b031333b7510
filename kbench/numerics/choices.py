"""The choices that a reference's decisions leave to a kernel in one call: other steps, and other tied indices."""

from functools import cached_property, partial

from ..calls.outputs import Outputs
from ..graph import Graph
from .decisions import measure_leeway
from .nudges import nudged_outputs, pinned_steps
from .recording import copy_of
from .simulation import Term
from .ties import TieSurvey, with_choices_of


class Choices:
    """Finds the quantisation steps and the ties in which a right kernel may differ, by replaying the reference."""

    def __init__(self, term: Term, precision: str | None) -> None:
        self._term, self._survey = term, TieSurvey()
        outputs = self._survey.run(*term)
        places = {name: self._survey.places_of(term.graph.outputs[name], each) for name, each in outputs.items()}
        self._places = {name: each for name, each in places.items() if each is not None}
        self._leeway = measure_leeway(term, self._survey, precision)
        self.rounded = [name for name, each in term.graph.outputs.items() if self._survey.is_rounded(each)]

    @property
    def has_ties(self) -> bool:
        """Whether an output holds the indices of a selection."""
        return bool(self._places)

    @cached_property
    def nudged(self) -> list[Outputs]:
        """The outputs with quantised values nudged down and up, or none if no step depends on a rounded value."""
        return nudged_outputs(self._term, self._survey, self._leeway)

    def with_ties_of(self, got: Outputs) -> Graph | None:
        """The reference's graph with the kernel's indices, if it chose otherwise and fairly."""
        places = {name: each for name, each in self._places.items() if name in got}
        return with_choices_of(got, self._term.graph, self._survey, places, self._leeway) if places else None

    def with_steps_of(self, got: Outputs) -> Graph | None:
        """The reference's graph with the kernel's steps in each quantised output that feeds another, if any does."""
        pins = pinned_steps(got, self._term, self._survey, self._leeway)
        return self._term.graph.overriding({node: partial(copy_of, x) for node, x in pins.items()}) if pins else None
