"""Groups the rows that went wrong for one cause."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from ..model.layouts import known_shape
from ..model.outcome import ALL_EARLIER, Cause, Remark
from .schema import Row, by_kernel

BROKEN = ("error", "fail")
MOST_SHOWN = 10  # groups

_LARGE = 2**16


class Group(NamedTuple):
    rows: list[Row]  # the one that is easiest to look into comes first
    passed: list[Row]  # of the same kernel


def group_problems(rows: Sequence[Row], statuses: Sequence[str], every_row: bool = False) -> list[Group]:
    groups = []
    for of_kernel in by_kernel(rows).values():
        alike: dict[Hashable, list[Row]] = defaultdict(list)
        for row in of_kernel:
            if row.status in statuses:
                alike[row.status, _kind(row), row.case if every_row else ""].append(row)
        passed = [row for row in of_kernel if row.status == "pass" and not row.has(Remark.REFUSED)]
        for members in alike.values():
            members.sort(key=lambda row: (row.after == ALL_EARLIER, _elements(row) > _LARGE))
            groups.append(Group(members, passed))
    return groups


def is_alike(row: Row, other: Row) -> bool:
    return (row.status, _kind(row)) == (other.status, _kind(other))


def _kind(row: Row) -> Hashable:
    """What the rows of one group have in common."""
    if not row.cause:  # from an older kbench or another tool, so there is only the start of its text to go by
        return row.detail.partition(":")[0]
    if row.status == "skip" and row.cause not in (
        Cause.TOO_LARGE,
        Cause.MEANINGLESS,
    ):  # the reason is the news, and has no figures
        return row.detail
    return row.cause, row.stage, row.error, row.location


def _elements(row: Row) -> int:
    return math.prod(known_shape(row.shape) or ())
