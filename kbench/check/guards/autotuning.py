"""Autotune configurations that did not win, and damage that the tuning runs do to the arguments."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ..._compat.triton.autotuner import best_config, kernel_name
from ...emulate.autotuners import TunedCall, label, steering, unfit
from ...emulate.sanitize.rotation import Kind
from ...model.outcome import Cause, Outcome, Remark
from ...model.stops import WrongResult
from ..guarded_call import Conditions
from ..series import CallSeries
from .guard import Guard


class Autotuning(Guard):
    """Repeats the first call with a Triton kernel's other configurations, and once with tuning runs before it.

    Only one kernel at a time is given another configuration, so that a failure can name it.
    """

    def __init__(self, series: CallSeries) -> None:
        super().__init__(series)
        self._tuners: dict[Any, dict[str, None]] = {}  # each autotuner, with the labels that its pruning left
        self._winners: dict[Any, str] = {}
        self._forced = ""  # the configuration in use, which stays set if the call raises
        self._has_unfit = False

    @contextmanager
    def around(self) -> Iterator[None]:
        try:
            with steering(self._note):
                yield
        except WrongResult as wrong:
            if self._winners and not wrong.outcome.fault:
                self._explain(wrong)
            raise
        if self._tuners and not self.series.is_empty:
            self._check_other_configurations()

    def annotate(self, outcome: Outcome) -> Outcome:
        if outcome.is_broken and not outcome.fault:
            return replace(outcome, configuration=self._forced)
        if outcome.status == "pass" and self._tuners and not self.series.is_empty:
            outcome = outcome.with_remarks(Remark.AUTOTUNED)
            if self._has_unfit:
                outcome = outcome.with_remarks(Remark.UNFIT_CONFIGURATION)
        return outcome

    def _note(self, call: TunedCall) -> Any:
        """Launches a kernel as usual, and records its configurations and the winner."""
        self._tuners.setdefault(call.tuner, {}).update(dict.fromkeys(call.configurations))
        result = call.as_usual()
        self._winners[call.tuner] = label(best_config(call.tuner))
        return result

    def _check_other_configurations(self) -> None:
        call_again, rotation = self._first_call_repeater(), self.series.history.configurations
        kind = Kind.of(each.shape for each in self.series.fixture.case.call.tensors)
        for tuner, names in self._tuners.items():
            is_new = rotation.is_new(tuner, names, kind)
            due = rotation.due(tuner, names, kind)
            for name in due:
                if name != self._winners[tuner]:
                    with self._forcing(tuner, name):
                        call_again()
            if is_new and len(names) > 1:
                first, *_, last = names
                self._check_tuning(call_again, tuner, first, last)
                self._check_tuning(call_again, tuner, last, first)
            for name in due:
                rotation.passed(tuner, name, kind)

    def _first_call_repeater(self) -> Callable[[], object]:
        """Returns a function that makes and judges the first call again, with no new run of the reference."""
        self.series.draw = 0
        return partial(self.series.repeat_call, self.series.fixture.expect(0), Conditions())

    def _explain(self, wrong: WrongResult) -> None:
        """Names the configurations of a wrong call. Raises a new failure if the tuning before it was the cause."""
        if not self.series.was_right:
            call_again = self._first_call_repeater()
            if _passes(call_again):
                for tuner, winner in self._winners.items():
                    self._check_tuning(call_again, tuner, winner, winner)
        chosen = [f"{kernel_name(tuner)} ran with {winner}" for tuner, winner in self._winners.items()]
        wrong.amend(findings=(*wrong.outcome.findings, *chosen))

    def _check_tuning(self, call_again: Callable[[], object], tuner: Any, winner: str, tried: str) -> None:
        """Runs `tried` as a tuning run and then `winner`, which is known to be right by itself."""
        try:
            with self._forcing(tuner, winner, tried):
                call_again()
        except WrongResult as wrong:
            if not wrong.outcome.fault:
                advice = f"name what {kernel_name(tuner)} adds to or updates in reset_to_zero or restore_value"
                wrong.amend(cause=Cause.TUNING, findings=(advice,))
            raise

    @contextmanager
    def _forcing(self, tuner: Any, name: str, *tried: str) -> Iterator[None]:
        """Makes one autotuner launch the configuration `name`, after a tuning run of each of `tried`."""

        def choose(call: TunedCall) -> Any:
            if call.tuner is tuner and {name, *tried} <= call.configurations.keys():
                try:
                    return call.launch_after_tuning(name, tried) if tried else call.launch(name)
                except unfit():
                    self._has_unfit = True
            return call.as_usual()

        self._forced = name
        with steering(choose):
            yield
        self._forced = ""


def _passes(call: Callable[[], object]) -> bool:
    try:
        call()
    except WrongResult:
        return False
    return True
