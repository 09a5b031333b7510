"""What came of running a program under the sanitizer."""

from typing import NamedTuple

from .outcome import Fault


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
