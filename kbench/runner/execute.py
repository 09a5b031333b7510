"""One case, inside the worker: check it, and time it if it is right."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..backends import BACKENDS, REFERENCE
from ..check.memory import TooLarge, is_out_of_memory
from ..check.verdict import Checked, Wrong, check
from ..results.schema import DETAIL_LIMIT
from ..spec import Case, Op
from ..text import one_line
from ..timing import cpu
from ..timing.ceiling import bytes_moved, ceiling_gbps
from ..timing.rounds import CaptureFailed, Paired, Thunk
from .messages import MEASURING_CEILING, OUT_OF_MEMORY, Outcome, Setup, Timing


class Execution:
    def __init__(self, op: Op, setup: Setup, announce: Callable[[str], None], pace: Thunk) -> None:
        self._op, self._setup, self._announce, self._pace = op, setup, announce, pace
        self._backend = BACKENDS[setup.backend]
        self._kernel = self._backend.kernel(op)
        self._device = torch.device(setup.device)
        self._stage = "starting"

    def run(self, case: Case, may_capture: bool) -> Outcome:
        try:
            return self._check_and_time(case, may_capture)
        except Wrong as wrong:
            return Outcome("fail", one_line(str(wrong), DETAIL_LIMIT), wrong.max_error)
        except TooLarge as reason:
            return Outcome("skip", str(reason))
        except CaptureFailed:
            return Outcome("error", "capture failed", spoilt=True, capture_failed=True)
        except Exception as error:
            out_of_memory = is_out_of_memory(error)
            what = OUT_OF_MEMORY if out_of_memory else type(error).__name__
            detail = one_line(f"{what} while {self._stage}: {error}", DETAIL_LIMIT)
            return Outcome("error", detail, spoilt=out_of_memory or not self._device_answers())

    def _check_and_time(self, case: Case, may_capture: bool) -> Outcome:
        checked = self._check(case, self._enter)
        if checked.result is None:
            return Outcome("pass", "refused, as torch does")
        if not self._setup.timed or self._backend.interpreted:
            return Outcome("pass", max_error=checked.max_error)
        if checked.result.numel() == 0 or case.elements == 0:
            return Outcome("pass", "empty, so there is nothing to time", checked.max_error)

        declared = self._op.bytes_moved
        moved = checked.inputs.apply(declared) if declared else bytes_moved(checked.inputs, checked.result)
        calls, max_error = self._calls(checked), checked.max_error
        del checked  # frees the result
        self._enter("timing")
        if self._device.type == "cuda":
            from ..timing import gpu

            (times, timer), host = gpu.time_calls(*calls, may_capture, self._pace), gpu.time_host(*calls, self._pace)
        else:
            times, timer, host = cpu.time_calls(*calls, self._pace), cpu.TIMER, self._cpu_overhead(case)
        del calls
        self._enter(MEASURING_CEILING)
        return Outcome("pass", "", max_error, Timing(timer, times, host, moved, ceiling_gbps(self._device, moved)))

    def _cpu_overhead(self, case: Case) -> Paired:
        """A CPU call has no queue to hide its work in, so its fixed cost is read off a miniature."""
        miniature = case.miniature()
        if miniature is None:
            return Paired()
        self._enter("timing the overhead on a few elements")
        try:
            checked = self._check(miniature, lambda stage: None)
        except Exception:  # a sweep need not hold at a shape that it never listed
            return Paired()
        return cpu.time_host(*self._calls(checked), self._pace)

    def _check(self, case: Case, announce: Callable[[str], None]) -> Checked:
        return check(self._op, case, self._kernel, self._device, self._setup.seed, announce)

    def _calls(self, checked: Checked) -> tuple[Callable[[], Any], Callable[[], Any]]:
        """The kernel and its control read the same memory."""
        args, kwargs = checked.inputs.args, checked.inputs.kwargs
        return partial(self._kernel, *args, **kwargs), partial(BACKENDS[REFERENCE].kernel(self._op), *args, **kwargs)

    def _enter(self, stage: str) -> None:
        self._stage = stage
        self._announce(stage)

    def _device_answers(self) -> bool:
        """An illegal access poisons every later call on a GPU."""
        try:
            if self._device.type == "cuda":
                torch.cuda.synchronize(self._device)
        except Exception:
            return False
        return True
