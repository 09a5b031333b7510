"""Checks an autotuned kernel with the configurations that did not win, and with the runs of its tuning."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..emulate.autotuners import TunedCall, label, steering, unfit
from ..emulate.sanitize.rotation import Kind, Rotation
from ..model.outcome import Cause, Remark
from ..model.stops import WrongResult
from .checker import Checker


class Configurations:
    """Of one case. One kernel at a time is given another configuration, so that a failure can name it."""

    def __init__(self, checker: Checker, rotation: Rotation) -> None:
        self._checker, self._rotation = checker, rotation
        self._tuners: dict[Any, dict[str, None]] = {}  # each with the labels that its pruning left
        self._winners: dict[Any, str] = {}
        self.forced = ""  # the configuration that an exception came with
        self._has_unfit = False

    @property
    def remarks(self) -> tuple[Remark, ...]:
        return (Remark.AUTOTUNED,) * bool(self._tuners) + (Remark.UNFIT_CONFIGURATION,) * self._has_unfit

    def check(self) -> None:
        """In the place of the checker's own."""
        checker = self._checker
        try:
            with steering(self._note):
                checker.check()
        except WrongResult as wrong:
            if self._winners and not wrong.outcome.fault:
                self._explain(wrong)
            raise
        if not self._tuners or checker.is_empty or checker.fixture.case.raises:
            return
        call_again, kind = checker.repeater(), Kind.of(each.shape for each in checker.fixture.case.call.tensors)
        for tuner, names in self._tuners.items():
            is_new = self._rotation.is_new(tuner, names, kind)
            due = self._rotation.due(tuner, names, kind)
            for name in due:
                if name != self._winners[tuner]:
                    with self._forcing(tuner, name):
                        call_again()
            if is_new and len(names) > 1:
                first, *_, last = names
                self._check_tuning(call_again, tuner, first, last)
                self._check_tuning(call_again, tuner, last, first)
            for name in due:
                self._rotation.passed(tuner, name, kind)

    def _note(self, call: TunedCall) -> Any:
        self._tuners.setdefault(call.tuner, {}).update(dict.fromkeys(call.configurations))
        result = call.as_usual()
        self._winners[call.tuner] = label(call.tuner.best_config)
        return result

    def _explain(self, wrong: WrongResult) -> None:
        """On a GPU the first call has been tuned, which may be what went wrong."""
        if not (self._checker.was_right or self._checker.fixture.case.raises):
            call_again = self._checker.repeater()
            for tuner, winner in self._winners.items() if _passes(call_again) else ():
                self._check_tuning(call_again, tuner, winner, winner)
        chosen = [f"{tuner.base_fn.__name__} ran with {winner}" for tuner, winner in self._winners.items()]
        wrong.amend(findings=(*wrong.outcome.findings, *chosen))

    def _check_tuning(self, call_again: Callable[[], None], tuner: Any, winner: str, tried: str) -> None:
        """The winner is right when no tuning comes before it."""
        try:
            with self._forcing(tuner, winner, tried):
                call_again()
        except WrongResult as wrong:
            if not wrong.outcome.fault:
                advice = f"name what {tuner.base_fn.__name__} adds to or updates in reset_to_zero or restore_value"
                wrong.amend(cause=Cause.TUNING, findings=(advice,))
            raise

    @contextmanager
    def _forcing(self, tuner: Any, name: str, *tried: str) -> Iterator[None]:
        def choose(call: TunedCall) -> Any:
            if call.tuner is tuner and {name, *tried} <= call.configurations.keys():
                try:
                    return call.launch_after_tuning(name, tried) if tried else call.launch(name)
                except unfit():
                    self._has_unfit = True
            return call.as_usual()

        self.forced = name
        with steering(choose):
            yield
        self.forced = ""


def _passes(call: Callable[[], None]) -> bool:
    try:
        call()
    except WrongResult:
        return False
    return True
