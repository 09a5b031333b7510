"""Results that differ between calls on the same values."""

import time

from ...calls.outputs import (
    Outputs,
)
from ...model.call import RESULT
from ...model.outcome import Cause, Outcome, Remark
from ...model.stops import WrongResult
from ...numerics import elements
from ...numerics.whereabouts import summarise
from ..expected import Expected
from ..guarded_call import PLAIN
from ..series import CallSeries
from .guard import Guard

_OTHER_VALUES_EVERY = 8  # calls, for a solution; even, so that the call after such a one refills its inputs


class Determinism(Guard):
    """Repeats the fresh call as the timing will make it, and fails a result that is not bit-equal each time.

    A sum may vary within its tolerance, as atomic additions do. The row then gets the remark `varies`.
    """

    def __init__(self, series: CallSeries) -> None:
        super().__init__(series)
        self._varying: set[str] = set()  # the outputs that were seen to vary, and may

    def make_calls(self) -> None:
        assert self.series.last_fresh
        (expected, fresh), fixture = self.series.last_fresh, self.series.fixture
        fewest, deadline = 2 if fixture.device.type == "cuda" else 1, time.perf_counter() + fixture.rules.repeats_s
        first = None  # some of torch takes another path while allocations are watched, so only plain calls must agree
        other = of_other = None
        for repeat in range(fixture.rules.repeats):
            if repeat >= fewest and time.perf_counter() > deadline:
                break
            # A cache that is keyed by version is hit only by a call whose inputs were not refilled.
            when, refills = f"on call {fixture.guarded.calls + 1}", bool(fixture.writable) or repeat % 2 == 0
            if fixture.rules.is_solution and repeat % _OTHER_VALUES_EVERY == _OTHER_VALUES_EVERY - 1:
                other = other or fixture.expect(0)  # which a kernel that has stopped working cannot repeat
                of_other = self.series.repeat_call(other, PLAIN, when, of_other)
                continue
            again = self.series.repeat_call(expected, PLAIN, when, first or fresh, refills)
            first = first or again
            self._compare(again, first, expected)

    def _compare(self, again: Outputs, first: Outputs, expected: Expected) -> None:
        masks = {name: elements.differing(each, first[name]) for name, each in again.items()}
        changed = {name: mask for name, mask in masks.items() if mask is not None}
        for name, mask in changed.items():
            if name not in self._varying and not expected.may_vary(name, changed):
                is_checksum = again[name].shape != expected.outputs[name].shape
                wrong = (
                    None if is_checksum else summarise(mask, again[name], first[name], "" if name == RESULT else name)
                )
                raise WrongResult(Cause.NONDETERMINISTIC, "between two calls on the same values", elements=wrong)
            self._varying.add(name)

    def annotate(self, outcome: Outcome) -> Outcome:
        return outcome.with_remarks(Remark.VARIES) if self._varying and outcome.status == "pass" else outcome
