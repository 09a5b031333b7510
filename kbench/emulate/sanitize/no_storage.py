"""Runs a program on tensors that have no storage. Whatever comes from a load is unknown, and is never judged."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from triton.runtime.interpreter import TensorDescHandle, TensorHandle

from ...model import nested
from ...model.outcome import Fault, Program
from ..interpreter.arithmetic import numpy_dtype
from ..interpreter.launch import Launch
from ..interpreter.log import log
from .overflow import Widening
from .races import Kind

_UNKNOWN = "kbench.unknown"
_ENDS_OF_A_LOOP = 2  # iterations, at each end
_MOST_PATHS = 16
_BUDGET_S = 0.8  # of processor time, for a launch


class _Unjudged(Exception):
    """The rest of this program cannot be followed."""


class Storageless(Widening):
    def run_corners(self, launch: Launch) -> None:
        self._deadline, self.is_complete = time.thread_time() + _BUDGET_S, True
        for program in launch.corners():
            for fault in self._certain_faults(launch, program):
                log.add(fault)
        log.partly_checked += not self.is_complete

    def _certain_faults(self, launch: Launch, program: Program) -> list[Fault]:
        """Where it branches on data, a fault counts only if every way through the program has one."""
        known, faults, self._path = log.found, list[Fault](), list[bool]()
        try:
            for _ in range(_MOST_PATHS):
                log.found, self._branches = {}, 0
                self._misled.clear()
                try:
                    launch.run(program)
                except _Unjudged:
                    self.is_complete = False
                if not log.faults:
                    return []
                faults = faults or log.faults
                while self._path and self._path[-1]:
                    self._path.pop()
                if not self._path:
                    return faults
                self._path[-1] = True
            return []
        finally:
            log.found = known

    def decide(self, condition: Any) -> bool:
        self._keep_to_budget()
        if _UNKNOWN not in condition.attr:
            return super().decide(condition)
        if log.faults:  # what follows cannot undo it
            raise _Unjudged
        self.is_complete, self._branches = False, self._branches + 1
        self._path += [False] * (self._branches - len(self._path))
        return self._path[self._branches - 1]

    def iterations(self, bounds: list[Any]) -> Iterator[tuple[int, int]]:
        if _any_unknown(bounds):
            raise _Unjudged
        values, ends = range(*(bound.data.item() for bound in bounds)), _ENDS_OF_A_LOOP
        yield from ((each, 0) for each in values[:ends])
        last = values[ends:][-ends:]
        yield from ((each, (len(values) - ends - len(last)) * (each == last[0])) for each in last)

    def unknown(self, value: Any) -> Any:
        value.attr[_UNKNOWN] = True
        return value

    def derived(self, result: Any, *operands: Any) -> Any:
        if _any_unknown(operands):
            for each in _handles(result):
                self.unknown(each)
        return result

    def create_masked_load(self, pointers: Any, mask: Any, *others: Any, **named: Any) -> Any:
        return self._access(Kind.LOAD, pointers, mask)

    def create_masked_store(self, pointers: Any, values: Any, mask: Any, *options: Any) -> None:
        self._access(Kind.STORE, pointers, mask)

    def create_atomic_store(self, pointers: Any, values: Any, mask: Any, *order: Any) -> None:
        self._access(Kind.ATOMIC, pointers, mask)

    def create_atomic_rmw(self, operation: Any, pointers: Any, values: Any, mask: Any, *order: Any) -> Any:
        return self._access(Kind.ATOMIC, pointers, mask)

    def create_atomic_cas(self, pointers: Any, *others: Any) -> Any:
        return self._access(Kind.ATOMIC, pointers, self.get_int1(True))

    def create_atomic_poll(self, *operands: Any) -> Any:
        raise _Unjudged

    def create_assume(self, condition: Any) -> None:
        """The checks of a real run hold a kernel to this."""

    def _access(self, kind: Kind, pointers: Any, mask: Any) -> Any:
        self._keep_to_budget()
        if _any_unknown((pointers, mask)) or not self.memory.are_arguments(pointers.data):
            self.is_complete = False
        else:
            self.check(kind, pointers, mask)
        dtype = pointers.get_element_ty()
        return self.unknown(TensorHandle(np.zeros(pointers.data.shape, numpy_dtype(dtype)), dtype))

    def _keep_to_budget(self) -> None:
        if time.thread_time() > self._deadline:
            raise _Unjudged


def _handles(value: Any) -> Iterator[Any]:
    for each in nested.leaves(value):
        if isinstance(each, TensorDescHandle):
            yield from _handles([each.base, each.shape, each.strides])
        elif isinstance(each, TensorHandle):
            yield each


def _any_unknown(values: Any) -> bool:
    return any(_UNKNOWN in each.attr for each in _handles(values))


def _passing_on_the_unknown(operation: Callable[..., Any]) -> Callable[..., Any]:
    return lambda builder, *operands, **named: builder.derived(operation(builder, *operands, **named), *operands)


def _through_a_descriptor(operation: Callable[..., Any], has_values: bool) -> Callable[..., Any]:
    def access(builder: Any, descriptor: Any, *operands: Any, **named: Any) -> Any:
        if not _any_unknown((descriptor, operands[has_values:])):
            result = operation(builder, descriptor, *operands, **named)
            return result if result is None else builder.unknown(result)
        raise _Unjudged

    return access


for _name in dir(Widening):
    if _name.startswith("create_descriptor_"):
        _has_values = _name.endswith(("store", "scatter"))
        setattr(Storageless, _name, _through_a_descriptor(getattr(Widening, _name), _has_values))
    elif _name.startswith("create_") and _name not in {*vars(Storageless), "create_make_tensor_descriptor"}:
        setattr(Storageless, _name, _passing_on_the_unknown(getattr(Widening, _name)))
