"""Watches one test as it runs: its operators, its Triton launches, its allocations and its comparisons."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from .. import emulate
from .._compat.aten_overrides import torchs_own_kernels
from .._compat.overrides import without_function_modes
from ..calls.cuda_graphs import watching_graphs
from ..calls.memory import free_memory
from ..emulate import sanitize
from ..graph.tape import Tape
from ..model.outcome import Cause, Outcome
from ..numerics import elements, summarise
from ..system.garbage import collecting_new_garbage
from .allocations import GuardedAllocations
from .comparisons import Comparison, Comparisons
from .findings import Finding
from .verdicts import findings_on

_MAX_SHARE_OF_MEMORY = 1 / 4  # of what is free, for the copies that a replay needs


def device_of_tests() -> torch.device:
    """Returns the current GPU, or the CPU if there is none or only a fake one."""
    has_gpu = not sanitize.is_installed_for_a_program() and torch.cuda.is_available()
    return torch.device("cuda", torch.cuda.current_device()) if has_gpu else torch.device("cpu")


class Watch:
    """The record of one test, from which `findings` makes its audit."""

    def __init__(self) -> None:
        self._device = device_of_tests()
        self.tape = Tape(int(_MAX_SHARE_OF_MEMORY * free_memory(self._device)))
        self._comparisons, self._allocations = Comparisons(self.tape), GuardedAllocations(self._device)
        self._launches = emulate.Report()

    @contextmanager
    def running(self, owners: Sequence[object]) -> Iterator[None]:
        """Watches the block. `owners` are the test's module and classes, whose helpers may compare tensors."""
        with ExitStack() as stack:
            self._launches = stack.enter_context(emulate.recording(stops_at_fault=False))
            stack.enter_context(self._comparisons.collecting(owners))
            for context in (_noting_launches(self.tape), watching_graphs(), self._allocations, self.tape):
                stack.enter_context(context)
            yield

    def findings(self, precision: str | None, has_failed: bool) -> list[Finding]:
        """Returns the faults that the guards found, and then the verdict on each comparison. Frees the record."""
        # A graph and those derived from it refer to each other. Autograd's threads would use a library's kernels.
        with collecting_new_garbage(), torchs_own_kernels(), torch.autograd.set_multithreading_enabled(False):
            try:
                return self._findings(precision, has_failed)
            finally:  # a failed test's traceback would keep all the copies alive
                self.tape.constants.clear()
                self._comparisons.found.clear()

    def _findings(self, precision: str | None, has_failed: bool) -> list[Finding]:
        with without_function_modes():
            self._allocations.check_all()
            last = self._comparisons.found[-1:] if has_failed else []
            guarded = [Finding.of(each.outcome, each.location) for each in self._launches.faults]
            guarded += [*self._allocations.findings, *filter(None, map(_unwritten, last))]
        devices = [self._device] if self._device.type == "cuda" else []
        with torch.random.fork_rng(devices, device_type="cuda" if devices else "cpu"), torch.no_grad():
            judged = self.tape.attempt(lambda: findings_on(self._comparisons.found, self.tape, precision)) or []
        return [*(each._replace(is_comparison=False) for each in guarded), *judged]


def _unwritten(comparison: Comparison) -> Finding | None:
    """Returns a finding if a comparison failed on elements that still hold the poison."""
    if comparison.has_passed or not comparison.sides:
        return None
    for got, other in (comparison.sides, comparison.sides[::-1]):
        if (is_poison := (elements.bits(got.tensor) == -1) & ~other.tensor.isnan().to(got.tensor.device)).any():
            wrong = summarise(is_poison, got.tensor, other.tensor)._replace(state="poisoned")
            return Finding.of(Outcome(Cause.UNWRITTEN_OUTPUT, elements=wrong), comparison.location)
    return None


@contextmanager
def _noting_launches(tape: Tape) -> Iterator[None]:
    """Tells the tape of each `kernel[grid](...)`, once the test's module has imported Triton."""
    if "triton" not in sys.modules:
        yield
        return
    from triton.runtime import KernelInterface

    with_grid = KernelInterface.__getitem__

    def noting(kernel: Any, grid: Any) -> Callable[..., Any]:
        launch = with_grid(kernel, grid)

        def noted(*args: Any, **kwargs: Any) -> Any:
            # A `TensorDescriptor` and a reinterpreted tensor hold theirs as `base`.
            given = [getattr(each, "base", each) for each in (*args, *kwargs.values())]
            with tape.launching(given):
                return launch(*args, **kwargs)

        return noted

    with mock.patch.object(KernelInterface, "__getitem__", noting):
        yield
