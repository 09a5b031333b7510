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
from ..interpreter.log import log
from . import launches
from .rotation import Kind, Rotation

_ACCESSES = 10_000  # for all the other configurations of one launch
_FEWEST_ACCESSES = 200  # for each


class _Snapshot:
    """The contents of a launch's tensors."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        # A descriptor and a reinterpreted tensor both have a `base`.
        tensors = {name: tensors_in(getattr(each, "base", each)) for name, each in arguments.items()}
        self._saved = [(name, x, _bytes(x).clone()) for name, found in tensors.items() for x in found]

    def restore(self) -> None:
        for _, tensor, saved in self._saved:
            _bytes(tensor).copy_(saved)

    def first_change(self) -> tuple[str, int] | None:
        """An argument, and an offset from its start."""
        for name, tensor, saved in self._saved:
            start = int(tensor.storage_offset()) * tensor.itemsize
            if (changed := (_bytes(tensor) != saved)[start:]).any():
                return name, int(changed.byte().argmax()) // tensor.itemsize
        return None


class EveryConfiguration:
    """The program goes on with the result of the first that fits, as if no tuning had run."""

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

            return (call.try_out if is_new else call.launch)(name, keep)

        compiled = call.launch_first_that_fits(launch)
        ((winner, after),) = results.items()
        if is_new and log.updates_in_place:
            self._tune(call, winner, after)
        due = self._rotation.due(call.tuner, call.configurations, kind)
        for name in due:
            if name != winner:
                before.restore()
                with launches.at_most(max(_ACCESSES // len(due), _FEWEST_ACCESSES)), suppress(*unfit()):
                    call.launch(name)
            self._rotation.passed(call.tuner, name, kind)
        after.restore()
        call.tuner.best_config = call.configurations[winner]
        return compiled

    def _tune(self, call: TunedCall, winner: str, untuned: _Snapshot) -> None:
        """One run of the tuning has been made."""
        call.launch_after_tuning(winner, ())
        if change := untuned.first_change():
            code = call.tuner.base_fn.__code__
            where = tracebacks.location(traceback.FrameSummary(code.co_filename, code.co_firstlineno, ""))
            log.add(Fault(Cause.TUNING, code.co_name, where, change[1], change[0]))


def _bytes(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage())
