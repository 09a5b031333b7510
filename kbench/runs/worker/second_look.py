"""Looks for the line at fault in a case that another worker could not run, or that brought down a GPU."""

import os
from collections.abc import Callable

from ...emulate import fake_gpu, has_user_kernels
from ...model.backends import MAX_INTERPRETED
from ...model.job import Job
from ...model.outcome import Cause, Outcome, Stage
from ...model.sweeps import Case
from .runner import Runner


class SecondLook:
    """It has a process to itself, since a kernel that is not Triton's would follow the made-up addresses."""

    def __init__(self, job: Job, announce: Callable[[Stage], None]) -> None:
        os.environ.update(fake_gpu.ENVIRONMENT)
        self._runner = Runner(job, announce)

    def run(self, case: Case) -> Outcome:
        if not has_user_kernels():
            return Outcome(Cause.NO_TRITON_LAUNCH)
        if case.elements <= MAX_INTERPRETED:
            return self._runner.run(case)
        from ...emulate.sanitize.addresses import check_addresses

        return check_addresses(self._runner.kernel, self._runner.op.reference, case)
