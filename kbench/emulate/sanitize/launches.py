"""Runs the programs of one launch, under the checks that suit its tensors."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from ...model.outcome import Program
from ..interpreter.errors import Deadlock
from ..interpreter.launch import Launch
from ..interpreter.scheduler import Scheduler
from .accesses import INT32_ELEMENTS, CheckingBuilder
from .memory import Memory
from .no_storage import StoragelessBuilder
from .overflow import OverflowBuilder

# A launch is deadlocked after so many polls in a row that saw nothing new, and some more for each suspended program.
# Both are judgements: higher values let a program with a bounded spin give up by itself, and report a hang later.
_MAX_IDLE_POLLS = 1000
_MAX_IDLE_POLLS_PER_PROGRAM = 10

_max_accesses: ContextVar[int | None] = ContextVar("max_accesses", default=None)


class _SampleIsStuck(Exception):
    """The sampled programs of a launch wait for one that was left out."""


@contextmanager
def sampling_programs(max_accesses: int) -> Iterator[None]:
    """Makes each launch in the block run only some programs: the grid's corners first, up to `max_accesses`.

    That is a valid start of a launch, since a GPU may run the programs in any order.
    """
    token = _max_accesses.set(max_accesses)
    try:
        yield
    finally:
        _max_accesses.reset(token)


def execute(launch: Launch) -> None:
    """Runs a launch with every memory access checked, and adds the findings to `launch.report`."""
    memory, max_accesses = Memory(), _max_accesses.get()
    launch.bind(memory.pointer_to)
    builder = _builder_for(memory).activate()
    programs = launch.programs() if max_accesses is None else _sample(launch, builder, max_accesses)
    scheduler = Scheduler(programs, launch.run)

    def give_way() -> None:
        if builder.idle_polls <= _MAX_IDLE_POLLS + _MAX_IDLE_POLLS_PER_PROGRAM * scheduler.waiting:
            scheduler.give_way()
        elif max_accesses is None:
            raise Deadlock("its programs wait for something that none of them does")
        else:
            raise _SampleIsStuck

    with builder.checking(launch, memory, give_way), suppress(_SampleIsStuck):
        if isinstance(builder, StoragelessBuilder):
            builder.run_corners(launch)
        else:
            scheduler.run_all()
    launch.report.launches += 1


def _builder_for(memory: Memory) -> type[CheckingBuilder]:
    if not all(each.has_storage for each in memory.arguments):
        return StoragelessBuilder
    if any(each.elements >= INT32_ELEMENTS for each in memory.arguments):
        return OverflowBuilder  # only where it is needed, since it doubles the cost of integer arithmetic
    return CheckingBuilder


def _sample(launch: Launch, builder: CheckingBuilder, max_accesses: int) -> Iterator[Program]:
    """Yields two corners of the grid, and then further programs until the launch has made `max_accesses`."""
    corners = launch.corners()
    yield from corners[:2]
    for program in itertools.chain(corners[2:], (each for each in launch.programs() if each not in corners)):
        if builder.accesses > max_accesses:
            launch.report.partly_checked += 1
            return
        yield program
