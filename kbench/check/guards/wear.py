"""Kernels that are right at first and wrong after many calls, because of state that they keep."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...model.outcome import Cause
from ...model.stops import WrongResult
from ..fixture import Fixture
from ..guarded_call import Conditions
from ..series import CallSeries
from ..trials import REPEATS, fails
from .bands import is_repeatable
from .guard import Guard, Timed

_AFTER_TIMING_DRAW = 5  # odd, and used by no earlier call
_MAX_RECHECKED_ELEMENTS = 2**16  # of the case that is run again at each failure, which then takes milliseconds
_SYMPTOMS = (Cause.WRONG_VALUES, Cause.UNWRITTEN_OUTPUT, Cause.STALE_RESULT)


class Wear(Guard):
    """Checks one more call after the timing, and blames a wrong first call on state if an earlier case now fails."""

    @contextmanager
    def around(self) -> Iterator[None]:
        series = self.series
        try:
            yield
        except WrongResult as wrong:
            if series.fixture.rules.guards and not series.was_right and wrong.outcome.cause in _SYMPTOMS:
                self._recheck_earlier_case(wrong)
            raise
        finally:
            is_small = not series.is_empty and series.fixture.case.elements <= _MAX_RECHECKED_ELEMENTS
            if series.was_right and is_small and not series.history.small_pass:
                series.history.small_pass = series.fixture.unused_copy()

    def _recheck_earlier_case(self, wrong: WrongResult) -> None:
        if not (earlier := self.series.history.small_pass):
            return
        with suppress(Exception):  # the cause stands as it was found
            if cause := self._lasting_fault(earlier.unused_copy()):
                findings = (*wrong.outcome.findings, "a call that was right earlier is now wrong too")
                is_stale = wrong.outcome.cause is Cause.STALE_RESULT
                wrong.amend(cause=Cause.STALE_RESULT if is_stale else cause, findings=findings)

    def _lasting_fault(self, fixture: Fixture) -> Cause | None:
        """Returns why a first call that once passed now fails, or None if it does not, or only now and then."""
        expected = fixture.set_up()

        def call_again() -> None:
            fixture.guarded.inputs.refill(expected.original_inputs)
            self.series.first_call_on(fixture, expected)

        try:
            call_again()
        except WrongResult as again:
            if again.outcome.cause is Cause.STALE_RESULT:
                return Cause.STALE_RESULT
            is_lasting = is_repeatable(again) and again.outcome.cause is not Cause.NONDETERMINISTIC
            if is_lasting and all(fails(call_again) for _ in range(REPEATS)):
                return Cause.WRONG_LATER
        return None

    def after_timing(self, timed: Timed) -> None:
        call_after_timing(self.series, _AFTER_TIMING_DRAW)


def call_after_timing(series: CallSeries, draw: int) -> None:
    series.fresh_call(draw, Conditions(surroundings=2), "after the timing")
