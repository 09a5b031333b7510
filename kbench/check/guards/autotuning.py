"""Autotune configurations that did not win, and damage that the tuning runs do to the arguments."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..._compat.triton.autotuner import best_config, kernel_name
from ..._compat.triton.compilation import can_compile_in_threads
from ...calls.cuda_graphs import is_capturing
from ...emulate.autotuners import TunedCall, label, steering, unfit
from ...emulate.sanitize.rotation import Kind
from ...model.outcome import Cause, Outcome, Remark
from ...model.stops import WrongResult
from ..guarded_call import Conditions
from ..series import CallSeries
from ..trials import fails, fails_only_with
from .bands import is_repeatable
from .guard import Guard


class Autotuning(Guard):
    """Repeats the first call with a Triton kernel's other configurations, and once with tuning runs before it.

    Only one kernel at a time is given another configuration, so that a failure can name it.
    """

    def __init__(self, series: CallSeries) -> None:
        super().__init__(series)
        self._tuners: dict[Any, dict[str, None]] = {}  # each autotuner, with the labels that its pruning left
        self._winners: dict[Any, str] = {}
        self._blamed = ""  # the configuration in use, which stays set if a failure is due to it
        self._out_of_reach: set[Any] = set()  # the autotuners that later calls bypass, as a CUDA graph's replay does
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
            return replace(outcome, configuration=self._blamed)
        if outcome.status == "pass" and self._tuners and not self.series.is_empty:
            if not self._out_of_reach:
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
        series, rotation = self.series, self.series.history.configurations
        kind = Kind.of(each.shape for each in series.fixture.case.call.tensors)
        due = {tuner: rotation.due(tuner, names, kind) for tuner, names in self._tuners.items()}
        self._compile(due)
        call_again = self._first_call_repeater()
        for tuner, names in self._tuners.items():
            is_new = rotation.is_new(tuner, names, kind)
            for name in due[tuner]:
                if name != self._winners[tuner]:
                    self._check_configuration(call_again, tuner, name)
            if is_new and len(names) > 1:
                first, *_, last = names
                self._check_tuning(call_again, tuner, first, last)
                self._check_tuning(call_again, tuner, last, first)
            if tuner not in self._out_of_reach:
                for name in due[tuner]:
                    rotation.passed(tuner, name, kind)

    def _compile(self, due: Mapping[Any, Sequence[str]]) -> None:
        """Compiles the configurations in parallel, in a call that is not judged, since their hooks may spoil it.

        A tuning has often done so, but the autotuner's key need not hold all that a kernel is specialised for.
        """

        def compile_and_launch(call: TunedCall) -> Any:
            if not is_capturing(fixture.device):
                call.compile([name for name in due.get(call.tuner, ()) if name in call.configurations])
            return call.as_usual()

        fixture = self.series.fixture
        if any(can_compile_in_threads(tuner) and {*due[tuner]} - {self._winners[tuner]} for tuner in due):
            with steering(compile_and_launch):
                fixture.observe(fixture.values(0), Conditions())

    def _first_call_repeater(self) -> Callable[[], object]:
        """Returns a function that makes and judges the first call again, with no new run of the reference."""
        self.series.draw = 0
        return partial(self.series.repeat_call, self.series.fixture.expect(0), Conditions())

    def _explain(self, wrong: WrongResult) -> None:
        """Names the configurations of a wrong call, and blames the tuning before it if an experiment confirms that."""
        if not self.series.was_right and is_repeatable(wrong):
            call_again = self._first_call_repeater()
            if not fails(call_again):
                for tuner, winner in self._winners.items():
                    if self._blame_tuning(wrong, call_again, tuner, winner, winner):
                        self._blamed = winner
                        return
        chosen = [_ran_with(tuner, winner) for tuner, winner in self._winners.items()]
        wrong.amend(findings=(*wrong.outcome.findings, *chosen))

    def _check_configuration(self, call_again: Callable[[], object], tuner: Any, name: str) -> None:
        """Runs one configuration. A failure is blamed on it only if the winner is right on the same values."""
        forced = partial(self._force, call_again, tuner, name)
        self._blamed = name
        try:
            forced()
        except WrongResult as wrong:
            if is_repeatable(wrong) and not _fails_only_with(forced, call_again):
                self._blamed = ""
                wrong.amend(findings=(*wrong.outcome.findings, _ran_with(tuner, name)))
            raise
        self._blamed = ""

    def _check_tuning(self, call_again: Callable[[], object], tuner: Any, winner: str, tried: str) -> None:
        """Runs `tried` as a tuning run and then `winner`, which is known to be right by itself."""
        self._blamed = winner
        try:
            self._force(call_again, tuner, winner, tried)
        except WrongResult as wrong:
            if is_repeatable(wrong) and not self._blame_tuning(wrong, call_again, tuner, winner, tried):
                self._blamed = ""
                wrong.amend(findings=(*wrong.outcome.findings, _ran_with(tuner, winner)))
            raise
        self._blamed = ""

    def _blame_tuning(
        self, wrong: WrongResult, call_again: Callable[[], object], tuner: Any, winner: str, tried: str
    ) -> bool:
        """Amends a failure, and returns True, if `winner` is wrong after a tuning run of `tried` and right without."""
        untuned = partial(self._force, call_again, tuner, winner)
        if is_blamed := _fails_only_with(partial(untuned, tried), untuned):
            advice = f"name what {kernel_name(tuner)} adds to or updates in reset_to_zero or restore_value"
            wrong.amend(cause=Cause.TUNING, findings=(advice,))
        return is_blamed

    def _force(self, call_again: Callable[[], object], tuner: Any, name: str, *tried: str) -> None:
        """Makes a call in which one autotuner launches the configuration `name`, after a tuning run of each `tried`."""
        is_reached = False

        def choose(call: TunedCall) -> Any:
            nonlocal is_reached
            # A capture would keep the configuration for every later call.
            if call.tuner is tuner and not is_capturing(self.series.fixture.device):
                is_reached = True
                if {name, *tried} <= call.configurations.keys():
                    try:
                        return call.launch_after_tuning(name, tried) if tried else call.launch(name)
                    except unfit():
                        self._has_unfit = True
            return call.as_usual()

        with steering(choose):
            call_again()
        if not is_reached:
            self._out_of_reach.add(tuner)


def _fails_only_with(changed: Callable[[], object], unchanged: Callable[[], object]) -> bool:
    with suppress(Exception):  # the failure stands as it was found
        return fails_only_with(partial(fails, changed), partial(fails, unchanged))
    return False


def _ran_with(tuner: Any, name: str) -> str:
    return f"{kernel_name(tuner)} ran with {name}"
