"""The exceptions that end a job early, each with its outcome."""

from dataclasses import replace
from typing import Any

from .detail import describe
from .outcome import Cause, Fault, Outcome


class JobStopped(Exception):
    """An exception that ends a job, and carries its `Outcome`."""

    def __init__(self, cause: Cause, message: str = "", **evidence: Any) -> None:
        """Builds the outcome. Each keyword is another of its fields."""
        super().__init__()
        self.outcome = Outcome(cause, message, **evidence)

    def __str__(self) -> str:
        return describe(self.outcome)

    def amend(self, **evidence: Any) -> None:
        """Replaces fields of the outcome."""
        self.outcome = replace(self.outcome, **evidence)


class WrongResult(JobStopped):
    """Raised when a guard finds that the kernel is wrong. The row's status is `fail`."""

    @classmethod
    def of(cls, fault: Fault) -> "WrongResult":
        return cls(**vars(fault.outcome))


class Skipped(JobStopped):
    """Raised when a case cannot be judged. The row's status is `skip`."""
