"""What a worker and its parent say to each other. Besides these, a worker sends each `Stage` as it enters it."""

import signal
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...explain.explanation import Task
from ...model.checkout import Checkout
from ...model.implementation import Implementation
from ...model.job import Job
from ...model.machine import Machine
from ...model.outcome import Location, Outcome
from ...model.targets import Target
from ...model.timer import Ceilings

ASK_LOCATION = signal.SIGUSR2  # a worker that is running Python answers it with `StuckAt`


class Start(NamedTuple):
    """The first message, with all that cannot be changed later."""

    device: str
    checkout: Checkout | None = None
    target: Target | None = None  # a GPU to fake
    needs_opinfo: bool = False
    has_user_code: bool = False


class Call(NamedTuple):
    """Answered by `Returned`, or by the UsageError that it raised."""

    function: Callable[[], Any]


class Returned(NamedTuple):
    value: Any


class Prepare(NamedTuple):
    """Answered by `Ready`. It names a job of each implementation that is to come."""

    jobs: Sequence[Job]
    ceilings: Ceilings  # that earlier workers measured


class Ready(NamedTuple):
    machine: Machine
    broken: Mapping[Implementation, Outcome]  # those that did not load or build


class Run(NamedTuple):
    """Answered by `Done`."""

    job: Job
    takes_turns: bool = False


class Turn(NamedTuple):
    """A worker that takes turns sends this around each round, and goes on when it is sent back."""


class Perform(NamedTuple):
    """Asks a worker to run a task. It answers with a `Yielded` for each value, and then with `Done`."""

    job: Job
    task: Task[Any]


class Yielded(NamedTuple):
    """One value of a task. It is sent at once, since the task's next step may kill the worker."""

    value: Any


class Done(NamedTuple):
    outcome: Outcome | None  # None if a graph capture failed, so that the job is to be run again without one
    is_reusable: bool  # the worker
    ceilings: Ceilings


class Importing(NamedTuple):
    """A worker sends this as it starts on a user's file, which gets as long as a case."""

    what: str
    pid: int  # its own, since the time that its compilers take does not count


class AwaitsLock(NamedTuple):
    path: str  # empty once the wait is over


class StuckAt(NamedTuple):
    location: Location | None
