"""One implementation inside a worker that has a fake GPU: call a case, and say what it launched."""

from collections.abc import Callable

import torch

from ...model import dtypes
from ...model.call import Tensor
from ...model.job import Job
from ...model.outcome import Cause, Outcome, Remark, Stage
from ...model.stops import Skipped
from ...model.sweeps import Case
from ...model.text import one_line
from ...results.kernels import format_kernels
from ...sources import tracebacks
from .. import signature
from ..inputs import Inputs
from ..invocation import invocations
from ..modules import takes_state, with_state
from . import fake_gpu


class Inspector:
    def __init__(self, job: Job, announce: Callable[[Stage], None]) -> None:
        assert job.settings.target
        self._tensors, self._driver = fake_gpu.install(job.settings.target)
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
            self._call(case)
        except Skipped as skip:
            return skip.outcome
        except Exception as error:
            return self._after_exception(error, case)
        remarks = (Remark.READ_ZEROS,) if self._tensors.reads else ()
        if not self._driver.launched:
            return Outcome(Cause.NO_TRITON_LAUNCH, remarks=remarks)
        return Outcome(remarks=remarks, kernels=format_kernels(self._driver.launched.values()))

    def _call(self, case: Case) -> None:
        """A backward's row has only the kernels of the backward."""
        call = with_state(case, self._reference, self._kernel)
        with invocations(Inputs(call, {spec: _buffer(spec) for spec in call.tensors}), self._kernel) as (kernel,):
            kernel.forward()
            if case.backward:
                self._driver.launched.clear()
                outputs = kernel.differentiable_outputs()
                if incoming := {name: each.new_empty(each.shape) for name, each in outputs.items()}:
                    kernel.backward(incoming)()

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


def _buffer(spec: Tensor) -> torch.Tensor:
    make = torch.zeros if spec.on_cpu else torch.empty
    device = "cpu" if spec.on_cpu else "meta"
    return make(spec.placement.buffer_elements, dtype=dtypes.to_torch(spec.dtype), device=device)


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
