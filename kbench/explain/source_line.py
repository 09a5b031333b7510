"""Has the sanitizer find the faulty line, in a case that was too large to run or that went wrong on a GPU."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ..formats.implementations import UserKernel
from ..model.backends import MAX_INTERPRETED
from ..model.job import Job
from ..model.outcome import Outcome
from ..stress import case_of
from .explanation import Explanation, Ran

if TYPE_CHECKING:
    from ..runner import Runner


class SourceLine(Explanation):
    """Reruns a user's Triton kernel on the CPU, under the sanitizer.

    This can turn a skip into a failure. A verdict must not depend on the time that is left, so it ignores the budget.
    """

    def amend(self, ran: Ran) -> Outcome:
        job, outcome = ran.job, ran.outcome
        if not (outcome.wants_second_look and isinstance(job.implementation, UserKernel)):
            return outcome
        job = replace(job, device="cpu", settings=job.settings._replace(timed=False, second_look=True))
        for seen in self.reruns.perform(job, _sanitize, job.settings.timeout_s):
            if seen.fault:
                on_the_gpu = (f"on the GPU: {outcome.message[:80]}",) if outcome.status == "error" else ()
                return replace(seen, findings=on_the_gpu)
            if outcome.status == seen.status == "skip":
                return outcome.with_findings(*seen.findings)
        return outcome


def _sanitize(runner: "Runner", job: Job) -> Iterator[Outcome]:
    """Interprets a small case in full, and checks only the addresses of a large one."""
    if runner.has_triton_kernels:  # a kernel that is not Triton's would follow the made-up addresses
        case = case_of(job)
        is_small = case.elements <= MAX_INTERPRETED
        yield runner.run(case) if is_small else runner.check_addresses(case)
