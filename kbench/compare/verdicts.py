"""The result of a comparison, as the renderers read it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from ..results.status import ExitStatus


class Verdict(Enum):
    """What happened to a case between two runs. The members are in order from worst to best."""

    BROKEN = "broken"
    REGRESSED = "regressed"
    MISSING = "missing"
    INCONCLUSIVE = "inconclusive"
    IMPROVED = "improved"
    FIXED = "fixed"
    ADDED = "added"
    SAME = "same"

    __hash__ = object.__hash__  # Enum's own is slow, and there is a lookup for each row


class Basis(Enum):
    """How drift was cancelled in a change: by the control, by interleaved rounds, or not at all, and then why not."""

    CONTROL = "control"
    INTERLEAVED = "interleaved"
    NO_CONTROL = "no-control"
    OTHER_TORCH = "other-torch"
    OTHER_TIMER = "other-timer"
    CONTROL_MOVED = "control-moved"

    __hash__ = object.__hash__

    @property
    def is_fallback(self) -> bool:
        """Whether raw times were compared, with no drift cancelled."""
        return self not in (Basis.CONTROL, Basis.INTERLEAVED)


class Change(NamedTuple):
    """The change in one metric of a row, as a share of the baseline: 0.1 is 10% slower."""

    metric: str
    verdict: Verdict
    base_us: float
    new_us: float
    change: float
    interval: tuple[float, float] | None  # None where there are no rounds, and the threshold alone decides
    basis: Basis
    with_group: bool  # significant only together with the operator's other cases
    repeats: int  # fresh processes that measured it again

    @property
    def raw_change(self) -> float:
        return self.new_us / self.base_us - 1


class Entry(NamedTuple):
    """The verdict on one case."""

    op: str
    case: str
    backend: str
    verdict: Verdict
    fails: bool
    reason: str = ""
    changes: tuple[Change, ...] = ()  # the one that gave the verdict comes first
    is_undecided: bool = False  # a gate could not rule out a large slowdown

    @property
    def is_about_time(self) -> bool:
        """Whether the verdict comes from a change in time. Otherwise `reason` explains it."""
        return bool(self.changes) and self.changes[0].verdict is self.verdict


class Mean(NamedTuple):
    """Geometric means of an operator's changes on one backend."""

    op: str
    backend: str
    cases: int
    change: float
    raw_change: float
    host_change: float | None


class Sensitivity(NamedTuple):
    """The smallest slowdown that a comparison would have detected nine times in ten, as a fraction."""

    typical: float  # of a single case; the median over them
    worst: float
    together: float | None  # of all the like cases of an operator, if there are enough


@dataclass(frozen=True)
class Comparison:
    """The verdicts on all the cases of two runs."""

    base: str
    new: str
    threshold: float
    entries: Sequence[Entry]  # worst first
    means: Sequence[Mean]
    notes: Sequence[str]
    target: str = ""  # of two inspections
    sensitivity: Sensitivity | None = None
    ruled_out: float | None = None  # the slowdown that a gate must rule out in every case

    @property
    def fails(self) -> bool:
        return any(entry.fails for entry in self.entries)

    @property
    def exit_status(self) -> ExitStatus:
        if self.fails:
            return ExitStatus.FAILED
        return ExitStatus.NOT_JUDGED if any(entry.is_undecided for entry in self.entries) else ExitStatus.PASSED

    @property
    def counts(self) -> dict[Verdict, int]:
        found = Counter(entry.verdict for entry in self.entries)
        return {verdict: found[verdict] for verdict in Verdict}
