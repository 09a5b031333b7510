"""What came of running a program under the sanitizer."""

from collections.abc import Sequence
from typing import NamedTuple

from .outcome import Fault

REPORTS_VARIABLE = "KBENCH_SANITIZE_REPORTS"  # names the folder in which each process leaves what it has found


class Command(NamedTuple):
    name: str  # a script, or a module
    is_module: bool
    arguments: list[str]


class Sanitized(NamedTuple):
    faults: list[Fault]
    harmless: list[Fault]
    launches: int
    partly_checked: int  # of those
    refusals: list[str]  # why a kernel could not be run
    block_pointers: bool  # it has them, and this Triton does not
    failure: str = ""  # of the program itself

    @property
    def exit_status(self) -> int:
        """A fault comes first, since it may be why the program failed."""
        return 1 if self.faults else 2 if self.failure or self.refusals or not self.launches else 0


def combine(reports: Sequence[Sanitized]) -> Sanitized:
    """Adds up the reports of a program's processes. A finding that several have is given once."""
    return Sanitized(
        list({fault.identity: fault for each in reports for fault in each.faults}.values()),
        list({fault.identity: fault for each in reports for fault in each.harmless}.values()),
        sum(each.launches for each in reports),
        sum(each.partly_checked for each in reports),
        list(dict.fromkeys(refusal for each in reports for refusal in each.refusals)),
        any(each.block_pointers for each in reports),
        next((each.failure for each in reports if each.failure), ""),
    )
