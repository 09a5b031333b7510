"""The exceptions that end a job early, each with its outcome."""

from dataclasses import replace
from typing import Any

from .detail import describe
from .outcome import Cause, Fault, Outcome


class JobStopped(Exception):
    def __init__(self, cause: Cause, message: str = "", **evidence: Any) -> None:
        """`evidence` gives other fields of the outcome."""
        super().__init__()
        self.outcome = Outcome(cause, message, **evidence)

    def __str__(self) -> str:
        return describe(self.outcome)

    def amend(self, **evidence: Any) -> None:
        self.outcome = replace(self.outcome, **evidence)


class WrongResult(JobStopped):
    """The kernel is not right."""

    @classmethod
    def of(cls, fault: Fault) -> "WrongResult":
        return cls(**vars(fault.outcome))


class Skipped(JobStopped):
    """The case cannot be judged."""
