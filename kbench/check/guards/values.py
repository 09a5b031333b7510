"""The values of the outputs, against the reference's."""

from contextlib import suppress
from dataclasses import replace

from ...calls.memory import TooLarge, require_room, skip_if_out_of_memory
from ...calls.outputs import Outputs, snapshot
from ...calls.torch_state import full_precision
from ...model.outcome import Outcome, Remark
from ...model.stops import WrongResult
from ...numerics import elements
from ...numerics.error_level import ErrorLevels
from ...numerics.stated import meets
from ..cudnn import as_close_as_torch, is_rounded_by_cudnn
from ..diagnosis import diagnose
from ..expected import Mismatch
from ..judge import ask_judge
from ..meaning import require_decisive
from ..series import CallSeries, KernelCall
from .guard import Guard
from .inputs import require_same_input_values

_COPIES_TO_DIAGNOSE = 5  # of the outputs, that the experiments of a diagnosis hold at once


class Values(Guard):
    """Fails outputs that are outside their tolerance, or that the table's judge rejects, and diagnoses why."""

    def __init__(self, series: CallSeries) -> None:
        super().__init__(series)
        self._meets_stated: bool | None = None  # the tolerance that a workload states, on every call so far
        self._remarks: dict[Remark, None] = {}  # on the tolerances that its calls needed
        self._levels: ErrorLevels | None = None  # of the first call, if later ones may be judged by them
        self._is_costly = False  # the first call's tolerance

    def inspect(self, call: KernelCall) -> None:
        digests = call.digests  # taken here, before `InputValues` overwrites the written arguments
        if call.known_right and elements.identical(digests, call.known_right):
            return
        stated = call.fixture.case.sweep.tolerance
        if stated and self._meets_stated is not False and call.fixture is self.series.fixture:
            self._meets_stated = all(meets(stated, call.outputs[name], x) for name, x in call.expected.outputs.items())
        if not self._is_within_error_levels(call):
            self._compare(call, call.outputs)

    def _is_within_error_levels(self, call: KernelCall) -> bool:
        levels = self._levels if self._is_costly or call.was_timed else None
        if not (levels and levels.cover(call.outputs, call.expected.outputs)):
            return False
        if self._is_costly:
            self._remarks[Remark.BY_ERROR_LEVEL] = None
        return True

    def _compare(self, call: KernelCall, got: Outputs) -> None:
        fixture, expected, series = call.fixture, call.expected, self.series
        try:
            ask_judge(fixture, call.result, call.inputs, expected)
            if difference := as_close_as_torch(fixture, got, expected, call.conditions):
                fixture.precision = "tf32"
            difference = difference or expected.compare(got, wants_margin=call.is_first)
        except WrongResult as wrong:
            if isinstance(wrong, Mismatch):
                expected.add_errors(wrong, got)
            copies = _copies_if_room(got, call)
            require_same_input_values(call, fixture.writable)  # a changed input would be the cause
            if copies and isinstance(wrong, Mismatch):
                if is_rounded_by_cudnn(fixture, copies, expected, call.conditions):
                    fixture.precision = "tf32"
                    return self._compare(call, copies)
                if fixture.rules.guards and not (wrong.outcome.bias or call.was_timed):
                    diagnose(fixture, wrong, copies, expected, call.conditions, was_right=not call.is_first)
                expected.add_precision(wrong, copies)
            wrong.amend(message=", ".join(filter(None, [call.when, wrong.outcome.message])))
            raise
        if difference.max_error and call.is_first and not (fixture.case.stress or fixture.case.backward):
            with full_precision(fixture.device):
                require_decisive(expected.standard, got)
        if difference.margin and not (series.was_right or fixture.judge):
            self._is_costly = expected.standard.is_costly
            if self._is_costly or (fixture.rules.is_solution and fixture.case.is_timed):
                self._levels = ErrorLevels(got, expected.outputs, difference.margin)
        self._remarks |= dict.fromkeys(difference.remarks)
        series.max_error, series.margin = (
            max(series.max_error, difference.max_error),
            max(series.margin, difference.margin),
        )

    def annotate(self, outcome: Outcome) -> Outcome:
        if outcome.status == "pass":
            outcome = replace(outcome, max_error=self.series.max_error, margin=self.series.margin).with_remarks(
                *self._remarks
            )
            if self.series.fixture.is_rounded_by_cudnn:
                outcome = outcome.with_remarks(Remark.CUDNN_TF32)
        if self._meets_stated is not None and outcome.status in ("pass", "fail"):
            outcome = outcome.with_remarks(Remark.WITHIN_TOLERANCE if self._meets_stated else Remark.OUTSIDE_TOLERANCE)
        return outcome


def _copies_if_room(got: Outputs, call: KernelCall) -> Outputs | None:
    """Copies wrong outputs for a diagnosis. Returns None if memory is short; the kernel then fails without one."""
    with suppress(TooLarge), skip_if_out_of_memory(call.fixture.device):
        require_room(_COPIES_TO_DIAGNOSE * call.expected.output_bytes, call.fixture.device)
        return snapshot(got)
    return None
