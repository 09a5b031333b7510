"""The choices that a reference's decisions leave to a kernel in one call: other steps, and other tied indices."""

from collections.abc import Collection
from functools import cache, cached_property, partial

from ..calls.indices import checked_indices
from ..calls.inputs import Arguments
from ..calls.memory import is_out_of_memory
from ..calls.outputs import Outputs
from .decisions import measure_leeway
from .pieces import Run
from .steps import nudged_outputs
from .ties import TieSurvey, with_choices_of


class Choices:
    """Finds the quantisation steps and the ties in which a right kernel may differ, by running the reference."""

    def __init__(self, run: Run, inputs: Arguments, written: Collection[str], precision: str | None) -> None:
        self._run, self._inputs, self._written, self._survey = run, inputs, written, TieSurvey()
        copies, outputs = inputs.with_copies_of(written), {}
        try:
            with self._survey:
                outputs = run(copies)
        except Exception as error:  # it does something that cannot be watched
            if is_out_of_memory(error):
                raise
            self._survey = TieSurvey()
        places = {name: self._survey.places_of(each) for name, each in outputs.items()}
        self._places = {name: each for name, each in places.items() if each is not None}
        self._leeway = cache(measure_leeway(run, inputs, self._survey, precision))
        self.rounded = [name for name, each in outputs.items() if self._survey.is_rounded(each)]

    @property
    def has_ties(self) -> bool:
        """Whether an output holds the indices of a selection."""
        return bool(self._places)

    @cached_property
    def nudged(self) -> list[Outputs]:
        """The outputs with quantised values nudged down and up, or none if no step depends on a rounded value."""
        fresh = partial(self._inputs.with_copies_of, self._written)
        with checked_indices(self._inputs, always=True):
            return nudged_outputs(self._run, fresh, self._survey, self._leeway)

    def following(self, got: Outputs) -> Run | None:
        """The reference with the kernel's indices, if it chose otherwise and fairly."""
        places = {name: each for name, each in self._places.items() if name in got}
        return with_choices_of(got, self._run, self._survey, places, self._leeway) if places else None
