"""Checks the autotuned kernels of a whole program, which has no reference to say what is right."""

import traceback
from contextlib import suppress
from typing import Any

import torch

from ...calls.dispatch import tensors_in
from ...loading import tracebacks
from ...model.outcome import Cause, Fault
from ..autotuners import TunedCall, unfit
from ..interpreter.kernels import launch_lock
from ..reports import Report, innermost_recording, submit
from . import launches
from .rotation import Kind, Rotation

# The loads and stores that the other configurations of one launch may make in all, and the least that each one gets.
# Both are judgements, which trade the programs that are checked for the time that autotuning adds to a launch.
_MAX_TOTAL_ACCESSES = 10_000
_MIN_ACCESSES_PER_CONFIGURATION = 200


class _Snapshot:
    """A copy of the storages of a launch's tensor arguments."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        # A descriptor and a reinterpreted tensor both have a `base`.
        tensors = {name: tensors_in(getattr(each, "base", each)) for name, each in arguments.items()}
        self._saved = [(name, x, _storage_bytes(x).clone()) for name, found in tensors.items() for x in found]

    def restore(self) -> None:
        for _, tensor, saved in self._saved:
            _storage_bytes(tensor).copy_(saved)

    def first_change(self) -> tuple[str, int] | None:
        """Returns the name of the first argument that differs from the copy, and the element's offset, or None."""
        for name, tensor, saved in self._saved:
            start = int(tensor.storage_offset()) * tensor.itemsize
            if (changed := (_storage_bytes(tensor) != saved)[start:]).any():
                return name, int(changed.byte().argmax()) // tensor.itemsize
        return None


class EveryConfiguration:
    """Replaces the autotuner in `kbench sanitize`: checks each configuration's accesses, and the tuning's effects.

    The program goes on with the result of the first configuration that fits, as if no tuning had run.
    """

    def __init__(self) -> None:
        self._rotation = Rotation()
        self._seen: set[object] = set()

    def __call__(self, call: TunedCall) -> Any:
        with launch_lock:
            return self._check(call)

    def _check(self, call: TunedCall) -> Any:
        shapes = tuple(tuple(each.shape) for each in tensors_in(call.arguments))
        numbers = tuple(each for each in call.arguments.values() if isinstance(each, int))
        if len(call.configurations) < 2 or call.arguments["warmup"] or (call.tuner, shapes, numbers) in self._seen:
            return call.launch_first_that_fits()
        self._seen.add((call.tuner, shapes, numbers))
        kind, before = Kind.of(shapes), _Snapshot(call.arguments)
        is_new, results = self._rotation.is_new(call.tuner, call.configurations, kind), dict[str, _Snapshot]()

        def launch(name: str) -> Any:
            def keep() -> None:
                results[name] = _Snapshot(call.arguments)

            return (call.launch_as_tuning_run if is_new else call.launch)(name, keep)

        compiled = call.launch_first_that_fits(launch)
        ((winner, after),) = results.items()
        if is_new and innermost_recording().report.updated_in_place:
            self._check_tuning(call, winner, after)
        due = self._rotation.due(call.tuner, call.configurations, kind)
        max_accesses = max(_MAX_TOTAL_ACCESSES // len(due), _MIN_ACCESSES_PER_CONFIGURATION)
        for name in due:
            if name != winner:
                before.restore()
                with launches.sampling_programs(max_accesses), suppress(*unfit()):
                    call.launch(name)
            self._rotation.passed(call.tuner, name, kind)
        after.restore()
        call.set_winner(winner)
        return compiled

    def _check_tuning(self, call: TunedCall, winner: str, untuned: _Snapshot) -> None:
        """Launches the winner after its tuning run, and reports a fault if the result differs from `untuned`."""
        call.launch_after_tuning(winner, ())
        if change := untuned.first_change():
            code = call.kernel_code
            where = tracebacks.location(traceback.FrameSummary(code.co_filename, code.co_firstlineno, ""))
            argument, offset = change
            report = Report()
            report.add(Fault(Cause.TUNING, code.co_name, where, offset, argument))
            submit(report)


def _storage_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage())
