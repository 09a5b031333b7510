"""The interface of a kernel under test. `kbench.formats` has a small subclass for each kind."""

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
    """How strictly, and with how many calls, a kind of implementation is checked."""

    strict: bool = False  # strides and the types of errors are part of the answer, and no call may be declined
    guards: bool = True
    repeats: int = 2  # the most calls that test determinism; with 0, only the first call is made
    repeats_s: float = 0.01  # the time after which those stop, once a CPU has made one and a GPU two
    # It solves a problem. So it may count on the default stream, its timed calls are checked, and its row says so if
    # torch's operators do all the work.
    is_solution: bool = False


@dataclass(frozen=True)
class Implementation(ABC):
    """One way to compute a table's operator. It can pass between processes, and only a worker loads it."""

    table: Table
    name: str  # the `backend` of its rows

    rules: ClassVar[Rules] = Rules()
    first_rules: ClassVar[Rules] = Rules()  # until a case has passed
    # It runs in a confined process. A run may have hundreds, so its worker lives only while it is needed.
    is_isolated: ClassVar[bool] = False

    @abstractmethod
    def load(self) -> Callable[..., Any]:
        """Imports the kernel, and returns it as a function of the reference's arguments."""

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
        """A key that is equal for the implementations that share one worker process."""
        return type(self), self.name

    def missing_requirement(self) -> str | None:
        """Returns what this machine lacks to run the implementation, or None."""
        return None

    def declines(self, case: Case) -> str | None:
        """Returns the reason why a case gets no row for this implementation, or None if it gets one."""
        if case.sweep.drop_in:
            return f"the cases selected of {self.table.op} are habits of torch, which only its own backends must copy"
        return None

    def require_runnable(self, device: str) -> None:  # noqa: B027
        """Raises Skipped, before it is loaded, if each of its cases is to be a row that says why it did not run."""

    def excuse(self, error: BaseException) -> Outcome | None:
        """Returns a skip if an exception from loading or calling it means only that a dependency is missing here."""
        return None

    def declares_kernel(self) -> bool:
        """Whether the implementation's source defines a Triton or CUDA kernel, which it may never launch."""
        return False

    def build(self) -> None:  # noqa: B027 - most have nothing to build
        """Compiles the kernel ahead of the first case, so that this counts against no case's timeout."""

    def reset(self) -> None:  # noqa: B027
        """Clears state before each case, such as torch.compile's caches."""
