"""The one function that turns rows into an exit status."""

from collections.abc import Container, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..model.outcome import Cause, Remark
from .schema import Row, by_kernel

# Any large set has such problems, and its summary counts them.
_NO_FAULT_OF_A_SOLUTION = (Cause.RANDOM_REFERENCE, Cause.MEANINGLESS, Cause.MISSING_FILE, Cause.UNSUPPORTED)


class ExitStatus(IntEnum):
    PASSED = 0
    FAILED = 1  # a wrong result, a crash or a regression
    NOT_JUDGED = 2  # bad usage and unreadable input too
    INTERRUPTED = 130


class Ending(NamedTuple):
    status: ExitStatus
    reason: str = ""  # why nothing was judged


def exit_status(
    rows: Sequence[Row], user_kernels: Container[str], interrupted: bool = False, is_shard: bool = False
) -> Ending:
    """Whether anything was checked is a question for the whole run, so a shard leaves it to `kbench merge`."""
    if interrupted:
        return Ending(ExitStatus.INTERRUPTED)
    if any(row.is_broken for row in rows):
        return Ending(ExitStatus.FAILED)
    reason = "" if is_shard else nothing_checked(rows, user_kernels)
    return Ending(ExitStatus.NOT_JUDGED if reason else ExitStatus.PASSED, reason)


def nothing_checked(rows: Sequence[Row], user_kernels: Container[str]) -> str:
    """Skips and empty tensors are no success: not for a whole run, and not for one kernel of the user's."""
    if rows and all(row.status == "skip" for row in rows):
        return "nothing ran: every case was skipped"
    kernels = by_kernel(rows)
    for (op, name), own in kernels.items():
        is_excused = all(row.solution and row.cause in _NO_FAULT_OF_A_SOLUTION for row in own)
        if name in user_kernels and not is_excused and (reason := _why_unchecked(own)):
            has_namesake = sum(each == name for _, each in kernels) > 1
            return f"nothing of {name}{f' for {op}' * has_namesake} was checked: {reason}"
    return f"nothing was checked: {reason}" if (reason := _why_unchecked(rows)) else ""


def _why_unchecked(rows: Sequence[Row]) -> str:
    """A selection of nothing but calls to refuse has been given all that it asked for."""
    if any(row.status != "skip" and not row.is_vacuous for row in rows):
        return ""
    if any(row.status == "skip" for row in rows):
        return "every case with a result was skipped"
    return "it passed only on empty tensors" if any(row.has(Remark.EMPTY) for row in rows) else ""
