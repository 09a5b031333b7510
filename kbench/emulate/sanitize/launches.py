"""Runs one launch under the checks that suit its tensors."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from triton.runtime.interpreter import interpreter_builder

from ...model.outcome import Program
from ...model.stops import WrongResult
from ..interpreter.errors import Deadlock
from ..interpreter.launch import Launch
from ..interpreter.log import log
from ..interpreter.programs import Scheduler
from .accesses import INT32_ELEMENTS, Watched
from .memory import Memory
from .no_storage import Storageless
from .overflow import Widening

_MOST_IDLE_POLLS = 1000  # a program that counts its polls may yet give up

_budgets: list[int] = []


class _OverBudget(Exception):
    pass


@contextmanager
def at_most(accesses: int) -> Iterator[None]:
    """Launches then start at the corners of their grid, and end early. A GPU might start with any programs."""
    _budgets.append(accesses)
    try:
        yield
    finally:
        _budgets.pop()


def execute(launch: Launch) -> None:
    builder, memory = interpreter_builder, Memory()
    launch.bind(memory.pointer_to)

    def give_way() -> None:
        if builder.idle_polls > _MOST_IDLE_POLLS + 10 * scheduler.waiting:
            raise _OverBudget if _budgets else Deadlock("its programs wait for something that none of them does")
        scheduler.give_way()

    scheduler = Scheduler(_sample(launch, builder) if _budgets else launch.programs(), launch.run)
    if not all(each.has_storage for each in memory.arguments):
        builder.__class__ = Storageless
    else:  # following the overflows doubles the cost of integer arithmetic
        builder.__class__ = Widening if any(x.elements >= INT32_ELEMENTS for x in memory.arguments) else Watched
    builder.watch(launch.name, memory, give_way)
    try:
        with suppress(_OverBudget):
            if isinstance(builder, Storageless):
                builder.run_corners(launch)
            else:
                scheduler.run_all()
        log.launches += 1
    finally:
        builder.forget()
        if log.stops_at_fault and log.faults:  # and it is the cause of any exception
            raise WrongResult.of(log.faults[0])


def _sample(launch: Launch, builder: Any) -> Iterator[Program]:
    corners = launch.corners()
    yield from corners[:2]
    for program in itertools.chain(corners[2:], (each for each in launch.programs() if each not in corners)):
        if builder.accesses > _budgets[-1]:
            log.partly_checked += 1
            return
        yield program
