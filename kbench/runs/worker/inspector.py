"""One implementation inside a worker that has a fake GPU: call a case, and say what it launched."""

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import torch

from ...calls import signature
from ...calls.blank_call import blank_call
from ...calls.modules import takes_state
from ...emulate import fake_gpu
from ...emulate.fake_gpu.tensors import MetaTensors
from ...loading import tracebacks
from ...model.job import Job
from ...model.outcome import Cause, Outcome, Remark, Stage
from ...model.stops import Skipped
from ...model.sweeps import Case
from ...model.targets import Target
from ...model.text import one_line
from ...results.kernels import format_kernels

if TYPE_CHECKING:
    from ...emulate.inspect.compiling_driver import CompilingDriver


@cache
def install(target: Target) -> tuple[MetaTensors, "CompilingDriver"]:
    """Call this before any kernel or table is imported. It cannot be undone."""
    os.environ.update(fake_gpu.ENVIRONMENT)
    torch.version.hip = (torch.version.hip or "6.4.0") if target.is_amd else None

    from ...emulate.inspect import compiling_driver

    return MetaTensors().__enter__(), compiling_driver.install(target)


class Inspector:
    def __init__(self, job: Job, announce: Callable[[Stage], None]) -> None:
        assert job.settings.target
        self._tensors, self._driver = install(job.settings.target)
        self._kernel, self._announce = job.implementation.load(), announce
        self._reference = job.implementation.table.load().reference
        self._may_decline = not job.implementation.rules.strict

    def run(self, case: Case) -> Outcome:
        self._announce(Stage.COMPILING)
        self._driver.launched.clear()
        self._tensors.reads, self._tensors.refusal = 0, None
        try:
            if self._may_decline and not takes_state(self._kernel, self._reference, case.call):
                signature.require_fit(self._kernel, case.call)
            # A backward's row has only the kernels of the backward.
            blank_call(self._kernel, self._reference, case, after_forward=self._driver.launched.clear)
        except Skipped as skip:
            return skip.outcome
        except Exception as error:
            return self._after_exception(error, case)
        remarks = (Remark.READ_ZEROS,) if self._tensors.reads else ()
        if not self._driver.launched:
            return Outcome(Cause.NO_TRITON_LAUNCH, remarks=remarks)
        return Outcome(remarks=remarks, kernels=format_kernels(self._driver.launched.values()))

    def _after_exception(self, error: Exception, case: Case) -> Outcome:
        root, location = tracebacks.root_cause(error), tracebacks.locate(error)
        kind, message = type(root).__name__, one_line(tracebacks.message(root), 400)
        if not (kernel := _kernel_that_failed(error)):
            if error is self._tensors.refusal or self._tensors.reads:
                return Outcome(Cause.NEEDS_DATA, one_line(message, 100), error=kind, location=location)
            if self._may_decline and (skip := signature.declined(root, self._kernel, case.call)):
                return skip
        stage = Stage.COMPILING if kernel else Stage.LAUNCHER
        return Outcome(Cause.EXCEPTION, message, stage=stage, subject=kernel, error=kind, location=location)


def _kernel_that_failed(error: Exception) -> str:
    """The Triton kernel whose launch raised, if one did."""
    trace = error.__traceback__
    while trace:
        frame, trace = trace.tb_frame, trace.tb_next
        if frame.f_globals.get("__name__") in ("triton.runtime.jit", "triton.compiler.compiler"):
            owner = frame.f_locals.get("self")
            if name := getattr(owner, "__name__", None) or getattr(owner, "name", None):
                return str(name)
    return ""
