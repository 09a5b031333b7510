"""One operator inside a worker: check a case, and time it if it is right."""

from collections.abc import Callable
from dataclasses import replace

import torch

from .. import catalog, peers
from ..catalog import Table
from ..check.guarded_call import Overrun
from ..check.memory import is_out_of_memory
from ..check.streams import settle
from ..check.trial import RUNNING_REFERENCE, Rules, Trial
from ..faults import Fault, NoVerdict, Wrong
from ..own import blame, interpreter, signature
from ..results.schema import DETAIL_LIMIT, OUT_OF_MEMORY, Status
from ..spec import Case
from ..text import one_line
from ..timing.rounds import CaptureFailed, Thunk, unpaced
from .measure import measure
from .messages import Outcome, Setup

_OWN_REPEATS = 16
# A kernel that wears out does so on any case, so only the first that passes is worth many calls.
_LONG_REPEATS, _LONG_S = 128, 1.0
_SMALL = 2**16  # elements of a case that may be run again to test the kernel's state


class Execution:
    def __init__(self, table: Table, setup: Setup, announce: Callable[[str], None]) -> None:
        self.table, self.setup, self._announce = table, setup, announce
        self.op, backend = catalog.load(table), setup.backend
        self.kernel = backend.kernel(self.op)
        self.device = torch.device(setup.device)
        # The interpreter is slow, and our Triton kernels meet the other guards on a GPU.
        repeats = _OWN_REPEATS if backend.own else 0 if backend.interpreted else 2
        self._rules = Rules(not backend.is_foreign, setup.guards, repeats)
        self.is_thorough = backend.own  # until a case passes
        self._stage = "starting"
        self._once_right: Case | None = None
        self.last_draw = 0  # of the latest case

    def trial(self, case: Case) -> Trial:
        rules = replace(self._rules, repeats=_LONG_REPEATS, repeats_s=_LONG_S) if self.is_thorough else self._rules
        return Trial(self.op, case, self.kernel, self.device, self.setup.seed, rules, self._enter)

    def run(self, case: Case, may_capture: bool = True, pace: Thunk = unpaced, timed: bool = True) -> Outcome:
        self._stage = "starting"
        if self.setup.backend.peer:
            peers.forget_compiled()
        usage, trial = interpreter.begin(case.elements), self.trial(case)
        try:
            if self.setup.backend.is_foreign and (reason := signature.misfit(self.kernel, case.call)):
                raise NoVerdict(reason)
            return self._check_and_time(trial, usage, may_capture, pace, timed and self.setup.timed)
        except Wrong as wrong:
            if usage.excuse and wrong.fault is Fault.VALUES:
                return _outcome("skip", usage.excuse)
            spoilt = isinstance(wrong, Overrun) and wrong.may_go_further and self.device.type == "cpu"
            wrong = wrong if trial.was_right else self._in_the_light_of_earlier_cases(wrong)
            return replace(_outcome("fail", str(wrong)), max_error=wrong.max_error, spoilt=spoilt)
        except NoVerdict as reason:
            return _outcome("skip", str(reason))
        except CaptureFailed as failure:
            if "unjoined" in str(failure) and self.setup.guards:
                unjoined = Wrong(Fault.SIDE_STREAM, "in a graph capture, the current stream never waits for another")
                return Outcome("fail", str(unjoined), spoilt=True)
            return Outcome("error", "capture failed", spoilt=True, capture_failed=True)
        except Exception as error:
            return self._after_exception(error, case, usage)
        finally:
            self.last_draw = trial.draw
            if trial.was_right and not (self._once_right or case.raises or trial.is_empty or case.elements > _SMALL):
                self._once_right = case

    def _check_and_time(
        self, trial: Trial, usage: interpreter.Usage, may_capture: bool, pace: Thunk, timed: bool
    ) -> Outcome:
        trial.check()
        if trial.case.raises:
            return Outcome("pass", "refused, as torch does")
        if trial.is_empty and (self.setup.backend.own or (timed and not self.setup.backend.interpreted)):
            return Outcome("pass", "empty, so there is nothing to time", trial.max_error)
        self.is_thorough = False
        timing, note = None, "; ".join(filter(None, [usage.note, trial.note]))
        if timed and trial.case.sweep.timed and not (self.setup.backend.interpreted or usage.launched):
            # A user's kernel need not take a shape that no table lists.
            miniature = None if self.setup.backend.is_foreign else trial.case.miniature()
            timing = measure(trial, self.table, miniature, may_capture, pace, self._enter)
        return Outcome("pass", note, trial.max_error, timing)

    def _in_the_light_of_earlier_cases(self, wrong: Wrong) -> Wrong:
        """A kernel that has stopped working fails each further case at its first call."""
        if not (self._once_right and self.setup.guards and wrong.fault in (Fault.VALUES, Fault.UNWRITTEN, Fault.STALE)):
            return wrong
        try:
            self.trial(self._once_right).first_call()
        except Wrong as again:
            sharper = (each for each in (Fault.UNSTEADY, Fault.STALE) if each in (wrong.fault, again.fault))
            evidence = f"{wrong.evidence}; a call that was right earlier is now wrong too"
            return Wrong(next(sharper, Fault.LATER_CALLS), evidence, wrong.max_error)
        except Exception:  # the fault stands as it was found
            pass
        return wrong

    def _after_exception(self, error: Exception, case: Case, usage: interpreter.Usage) -> Outcome:
        cause, out_of_memory = blame.root_cause(error), is_out_of_memory(error)
        spoilt = out_of_memory or not self._device_answers()
        foreign, said = self.setup.backend.is_foreign, one_line(blame.message(cause), 400)
        if self._stage == RUNNING_REFERENCE:
            if self.table.file is None and not out_of_memory:
                return replace(_outcome("skip", f"torch refuses this call here: {said}"), spoilt=spoilt)
        elif foreign and (reason := signature.declined(cause, self.kernel, case.call) or usage.excuse):
            return _outcome("skip", reason)
        what = OUT_OF_MEMORY if out_of_memory else type(cause).__name__
        place = blame.where(error) if foreign or self.table.own else ""
        detail = f"{what} while {self._stage}" + f": {said}" * bool(said) + f" ({place})" * bool(place)
        return replace(_outcome("error", detail), spoilt=spoilt)

    def _enter(self, stage: str) -> None:
        if stage != self._stage:
            self._stage = stage
            self._announce(stage)

    def _device_answers(self) -> bool:
        """An illegal access poisons every later call on a GPU."""
        try:
            settle(self.device)
        except Exception:
            return False
        return True


def _outcome(status: Status, detail: str) -> Outcome:
    return Outcome(status, one_line(detail, DETAIL_LIMIT))
