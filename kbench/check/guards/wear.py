"""Kernels that are right at first and wrong after many calls, because of state that they keep."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...model.outcome import Cause
from ...model.stops import WrongResult
from ..guarded_call import Conditions
from ..series import CallSeries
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
        fixture = earlier.unused_copy()
        try:
            self.series.first_call_on(fixture, fixture.set_up())
        except WrongResult as again:
            seen = wrong.outcome.cause, again.outcome.cause
            cause = next((x for x in (Cause.NONDETERMINISTIC, Cause.STALE_RESULT) if x in seen), Cause.WRONG_LATER)
            wrong.amend(
                cause=cause, findings=(*wrong.outcome.findings, "a call that was right earlier is now wrong too")
            )
        except Exception:  # the cause stands as it was found
            pass

    def after_timing(self, timed: Timed) -> None:
        call_after_timing(self.series)


def call_after_timing(series: CallSeries) -> None:
    series.fresh_call(_AFTER_TIMING_DRAW, Conditions(surroundings=2), "after the timing")
