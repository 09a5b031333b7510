"""Runs every guard on one case."""

import weakref
from contextlib import ExitStack

from ..calls.memory import skip_if_out_of_memory
from ..model.outcome import Outcome, Stage
from .fixture import Fixture
from .guards import GUARDS
from .guards.guard import Timed
from .series import CallSeries, History, KernelCall


class Checker(CallSeries):
    """Checks a kernel on one case. Its methods raise WrongResult, Skipped, or what the kernel or reference raised."""

    def __init__(self, fixture: Fixture, history: History | None = None) -> None:
        super().__init__(fixture, history)
        # A reference cycle would keep gigabytes of tensors alive until the next garbage collection.
        self._guards = [kind(weakref.proxy(self)) for kind in GUARDS if kind.applies_to(fixture.case)]

    def check(self) -> None:
        """Makes and judges every call that comes before the timing."""
        rules = self.fixture.rules
        with ExitStack() as stack:
            for guard in reversed(self._guards):
                stack.enter_context(guard.around())
            self.first_call()
            if rules.guards and rules.repeats:
                for guard in self._guards:
                    guard.make_calls()
            self.last_fresh = None  # frees the reference's tensors

    def check_after_timing(self, timed: Timed) -> None:
        for guard in self._guards:
            guard.after_timing(timed)
        self.last_fresh = None

    def inspect(self, call: KernelCall) -> None:
        call.fixture.enter(Stage.COMPARING)
        with skip_if_out_of_memory(call.fixture.device):
            for guard in self._guards:
                guard.inspect(call)

    def annotate(self, outcome: Outcome) -> Outcome:
        """Returns the outcome of the case, with the remarks and findings of every guard added."""
        for guard in self._guards:
            outcome = guard.annotate(outcome)
        return outcome
