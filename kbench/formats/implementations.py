"""The implementations that a table declares, and those that `--impl` names."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..loading.importing import load_function, loading
from ..model.backends import MAX_INTERPRETED, NATIVE_BACKENDS
from ..model.implementation import Implementation, Rules
from ..model.selection import EntryPoint
from ..model.sweeps import Case


class NativeKernel(Implementation):
    """One backend of a table's `kernel`, as kbench's own kernels are. It must match torch's strides and errors too."""

    rules = first_rules = Rules(strict=True)

    def load(self) -> Callable[..., Any]:
        kernel = self.table.load().kernel
        assert kernel
        return partial(kernel, backend=self.name)

    @property
    def device_type(self) -> str | None:
        return NATIVE_BACKENDS[self.name].device_type

    def missing_requirement(self) -> str | None:
        from ..kernels._shared.backends import missing_requirement

        return missing_requirement(self.name)

    def declines(self, case: Case) -> str | None:
        return None

    def build(self) -> None:
        _prepare(self)


class InterpretedKernel(NativeKernel):
    """A table's Triton kernels, run by the interpreter on the CPU. That is slow, so each case gets only one call."""

    rules = first_rules = Rules(strict=True, repeats=0)

    def declines(self, case: Case) -> str | None:
        if case.elements > MAX_INTERPRETED:
            return f"{self.name} takes only cases of up to {MAX_INTERPRETED:,} elements"
        return None


class UserKernel(Implementation):
    """The base class of the implementations that a user wrote, which are called more often to expose kept state."""

    # The counts trade the chance of seeing a rare fault for run time. A kernel that goes wrong after many calls does
    # so on any case, so only the first case that passes gets many.
    rules = Rules(repeats=16)
    first_rules = Rules(repeats=128, repeats_s=1.0)


class TableKernel(UserKernel):
    """A function in the `impls` of a user's table."""

    def load(self) -> Callable[..., Any]:
        return self.table.load().impls[self.name]

    def build(self) -> None:
        with loading(f"the kernel {self.name}"):
            _prepare(self)


@dataclass(frozen=True)
class NamedKernel(UserKernel):
    """A function that `--impl` or `[tool.kbench]` names."""

    entry_point: EntryPoint
    file: Path | None = field(default=None, compare=False)  # that it was found in

    def load(self) -> Callable[..., Any]:
        return load_function(self.entry_point)

    @property
    def source_file(self) -> Path | None:
        return self.file

    @property
    def worker_key(self) -> Hashable:
        return self.entry_point


def _prepare(implementation: Implementation) -> None:
    """Calls the table's `prepare` hook for an implementation, if the table has one."""
    if prepare := implementation.table.load().prepare:
        prepare(implementation.name)
