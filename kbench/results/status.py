"""The one function that turns rows into an exit status."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from .schema import Row


class ExitStatus(IntEnum):
    PASSED = 0
    FAILED = 1  # a wrong result, a crash or a regression
    NOT_JUDGED = 2  # bad usage and unreadable input too
    INTERRUPTED = 130


class Ending(NamedTuple):
    status: ExitStatus
    reason: str = ""  # why nothing was judged


def exit_status(rows: Sequence[Row], user_kernels: Iterable[str], interrupted: bool = False) -> Ending:
    """Skips are no success: not for a whole run, and not for one kernel of the user's beside others that ran."""
    if interrupted:
        return Ending(ExitStatus.INTERRUPTED)
    if any(row.is_broken for row in rows):
        return Ending(ExitStatus.FAILED)
    if rows and all(row.status == "skip" for row in rows):  # a shard may hold none
        return Ending(ExitStatus.NOT_JUDGED, "nothing ran: every case was skipped")
    for name in user_kernels:
        if {row.status for row in rows if row.backend == name and not row.is_vacuous} == {"skip"}:
            return Ending(ExitStatus.NOT_JUDGED, f"nothing of {name} was checked: every case with a result was skipped")
    return Ending(ExitStatus.PASSED)
