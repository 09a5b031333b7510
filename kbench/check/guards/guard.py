"""The interface of a guard."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ...calls.inputs import Arguments
from ...model.outcome import Outcome
from ...model.sweeps import Case
from ...model.timer import Replay
from ..series import CallSeries, KernelCall


@dataclass
class Timed:
    """What the timing leaves behind for the guards."""

    arguments: Arguments  # of the timed calls
    replay: Replay | None  # of the CUDA graph, if one was captured


class Guard:
    """Looks for one kind of fault, and raises `WrongResult(cause, message)` if it finds it.

    One is made for each case, before the first call, so it may keep state between the calls of that case. Override only
    the hooks that you need; they run in the order below. Cases share a process, so a guard must restore any global
    state that it finds changed: at the end of `around`, and again in `after_timing`.
    """

    def __init__(self, series: CallSeries) -> None:
        self.series = series

    @staticmethod
    def applies_to(case: Case) -> bool:
        """Whether to make this guard for a case. By default, that is any case but one that must raise."""
        return not case.raises

    @contextmanager
    def around(self) -> Iterator[None]:
        """Encloses all the calls before the timing, and so sees any exception from them.

        It is left out when a case that has passed is only timed again.
        """
        yield

    def inspect(self, call: KernelCall) -> None:
        """Looks at a call that has returned, whichever guard made it, unless an earlier guard has failed that call."""

    def make_calls(self) -> None:
        """Makes further calls through `self.series`, once the first has passed.

        This hook is left out for a `--stress` case, under `--no-guards`, and on the `interpret` backend.
        """

    def after_timing(self, timed: Timed) -> None:
        """Looks for what only the thousands of timed calls could show. It is left out under `--no-guards`."""

    def annotate(self, outcome: Outcome) -> Outcome:
        """Returns the case's outcome with any remark or finding of this guard added."""
        return outcome
