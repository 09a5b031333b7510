"""Something to call. `kbench.formats` has a small class for each kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from .op import Table
from .outcome import Outcome
from .sweeps import Case


@dataclass(frozen=True)
class Rules:
    """How hard a case is checked."""

    strict: bool = False  # strides and the types of errors are part of the answer, and no call may be declined
    guards: bool = True
    repeats: int = 2  # at most, after the call on fresh values. With 0 there is only the first call.
    repeats_s: float = 0.01  # past this, a CPU makes only one and a GPU two
    any_stream: bool = True  # it must follow torch's current stream, into a CUDA graph too
    is_searched: bool = False  # for a kernel of its own, so that a row can say if torch did all the work


@dataclass(frozen=True)
class Implementation(ABC):
    """One way to compute a table's operator. It can pass between processes, and only a worker loads it."""

    table: Table
    name: str  # the `backend` of its rows

    rules: ClassVar[Rules] = Rules()
    first_rules: ClassVar[Rules] = Rules()  # until a case has passed
    is_one_of_many: ClassVar[bool] = False  # a run may have hundreds, so its worker lives only while it is needed

    @abstractmethod
    def load(self) -> Callable[..., Any]: ...

    @property
    def device_type(self) -> str | None:
        """The only type of device that it runs on, or None if it runs on any."""
        return None

    @property
    def source_file(self) -> Path | None:
        """The file whose commit its rows record."""
        return self.table.file

    @property
    def solution(self) -> Path | None:
        """The file of a problem's solution, or None for any other implementation."""
        return None

    @property
    def problems_in_set(self) -> int | None:
        """The number of problems that a solution's set is scored on, or None for any other implementation."""
        return None

    @property
    def worker_key(self) -> Hashable:
        """Implementations with one key share a worker process."""
        return type(self), self.name

    def missing_requirement(self) -> str | None:
        """Why it cannot run on this machine."""
        return None

    def declines(self, case: Case) -> str | None:
        """Why a case gets no row. By default it need not copy the habits of torch."""
        if case.sweep.drop_in:
            return f"the cases selected of {self.table.op} are habits of torch, which only its own backends must copy"
        return None

    def require_runnable(self, device: str) -> None:  # noqa: B027
        """Raises Skipped, before it is loaded, if each of its cases is to be a row that says why it did not run."""

    def excuse(self, error: BaseException) -> Outcome | None:
        """Returns a skip if an exception from loading or calling it means only that a dependency is missing here."""
        return None

    def declares_kernel(self) -> bool:
        """Whether its source has one, which it may or may not launch."""
        return False

    def build(self) -> None:  # noqa: B027 - most have nothing to build
        """Does slow work ahead of the first case, so that it counts against no case's timeout."""

    def reset(self) -> None:  # noqa: B027
        """Forgets what one case must not inherit from the one before."""
