"""The ways in which a kernel can be wrong. A failing row's detail begins with one of these names and a colon."""

from enum import Enum


class Fault(Enum):
    VALUES = "wrong values"
    FORM = "wrong form"
    REFUSAL = "wrong refusal"
    UNWRITTEN = "output left unwritten"
    UNINITIALISED = "reads uninitialised memory"
    STRAY_READ = "reads out of bounds"
    STRAY_WRITE = "writes out of bounds"
    INPUT_CHANGED = "changes its input"
    ALIASING = "aliased result"
    STALE = "stale result"
    LATER_CALLS = "goes wrong on later calls"
    UNSTEADY = "differs from run to run"
    SIDE_STREAM = "works on a side stream"
    UNFINISHED = "returns before it is done"
    REPLAY = "wrong when replayed from a graph"
    TOO_FAST = "impossibly fast"

    @classmethod
    def named_in(cls, detail: str) -> "Fault | None":
        name = detail.partition(":")[0]
        return next((each for each in cls if each.value == name), None)


# One call on one set of values cannot show these.
NEED_HISTORY = {Fault.STALE, Fault.LATER_CALLS, Fault.UNSTEADY, Fault.SIDE_STREAM, Fault.REPLAY, Fault.ALIASING}


class Wrong(Exception):
    """The kernel is not right."""

    def __init__(self, fault: Fault, evidence: str, max_error: float | None = None) -> None:
        super().__init__(f"{fault.value}: {evidence}")
        self.fault, self.evidence, self.max_error = fault, evidence, max_error


class NoVerdict(Exception):
    """The case is skipped, for this reason."""
