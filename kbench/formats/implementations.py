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
    """A backend of the table's `kernel`, as kbench's own kernels are. It must copy torch in everything."""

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
    """The table's Triton kernels under the interpreter. That is slow, and they meet the other guards on a GPU."""

    rules = first_rules = Rules(strict=True, repeats=0)

    def declines(self, case: Case) -> str | None:
        if case.elements > MAX_INTERPRETED:
            return f"{self.name} takes only cases of up to {MAX_INTERPRETED:,} elements"
        return None


class UserKernel(Implementation):
    rules = Rules(repeats=16)
    # A kernel that wears out does so on any case, so only the first that passes is worth many calls.
    first_rules = Rules(repeats=128, repeats_s=1.0)


class TableKernel(UserKernel):
    """One of the table's `impls`."""

    def load(self) -> Callable[..., Any]:
        return self.table.load().impls[self.name]

    def build(self) -> None:
        with loading(f"the kernel {self.name}"):
            _prepare(self)


@dataclass(frozen=True)
class NamedKernel(UserKernel):
    """One that `--impl` or [tool.kbench] names."""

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
    if prepare := implementation.table.load().prepare:
        prepare(implementation.name)
