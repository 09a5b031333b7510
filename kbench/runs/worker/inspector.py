"""Runs the jobs of `kbench inspect`: compiles each case's Triton launches, and returns them as an `Outcome`."""

from collections.abc import Callable

from ...calls import signature
from ...calls.blank_call import blank_call
from ...calls.modules import takes_state
from ...emulate.inspect import Inspection, install
from ...loading import tracebacks
from ...model.job import Job
from ...model.outcome import Cause, Outcome, Remark, Stage
from ...model.stops import Skipped
from ...model.sweeps import Case
from ...model.text import one_line
from ...results.kernels import format_kernels


class Inspector:
    """Inspects the cases of one implementation, in a worker that has a fake GPU."""

    def __init__(self, job: Job, announce: Callable[[Stage], None]) -> None:
        assert job.settings.target
        self._compiler = install(job.settings.target)
        self._kernel, self._announce = job.implementation.load(), announce
        self._reference = job.implementation.table.load().reference
        self._may_decline = not job.implementation.rules.strict

    def run(self, case: Case) -> Outcome:
        """Returns the kernels that a case launches, or the reason why they cannot be compiled."""
        self._announce(Stage.COMPILING)
        inspection = self._compiler.inspect(lambda: self._call(case))
        if inspection.error is not None:
            return self._outcome_of(inspection.error, inspection, case)
        remarks = (Remark.READ_ZEROS,) if inspection.read_values else ()
        if not inspection.kernels:
            return Outcome(Cause.NO_TRITON_LAUNCH, remarks=remarks)
        return Outcome(remarks=remarks, kernels=format_kernels(inspection.kernels))

    def _call(self, case: Case) -> None:
        if self._may_decline and not takes_state(self._kernel, self._reference, case.call):
            signature.require_fit(self._kernel, case.call)
        # A backward's row has only the kernels of the backward.
        blank_call(self._kernel, self._reference, case, after_forward=self._compiler.discard_launches)

    def _outcome_of(self, error: Exception, inspection: Inspection, case: Case) -> Outcome:
        if isinstance(error, Skipped):
            return error.outcome
        root, location = tracebacks.root_cause(error), tracebacks.locate(error)
        kind, message = type(root).__name__, one_line(tracebacks.message(root), 400)
        if inspection.needs_data:
            return Outcome(Cause.NEEDS_DATA, one_line(message, 100), error=kind, location=location)
        kernel = inspection.failed_kernel
        if not kernel and self._may_decline and (skip := signature.declined(root, self._kernel, case.call)):
            return skip
        stage = Stage.COMPILING if kernel else Stage.LAUNCHER
        return Outcome(Cause.EXCEPTION, message, stage=stage, subject=kernel, error=kind, location=location)
