"""How a call is timed, and what comes of it. `kbench.worker.timing` has the timers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

# The `timer` of a row.
GRAPH_TIMER = "graph"
EVENT_TIMER = "do_bench"  # the one timer whose times may include launch cost
CPU_TIMER = "cpu"

Thunk = Callable[[], object]


class Rounds(NamedTuple):
    """Microseconds, one figure a round. Figures at the same position were taken back to back."""

    kernel: tuple[float, ...] = ()
    control: tuple[float, ...] = ()


class TimedCall(NamedTuple):
    """`restore` and then `forward` come before every `run`, outside the span that is timed."""

    run: Thunk
    restore: Thunk | None = None  # puts back the inputs that a call overwrites
    forward: Thunk | None = None  # where `run` is its backward

    @property
    def needs_preparing(self) -> bool:
        return bool(self.restore or self.forward)

    def prepare(self) -> None:
        for step in filter(None, [self.restore, self.forward]):
            step()

    def prepare_and_run(self) -> None:
        self.prepare()
        self.run()


class Replay(NamedTuple):
    """A recording of the kernel's call, which was timed in the place of the call itself."""

    run: Thunk
    result: Any  # where it writes


class Timer(Protocol):
    """Times a kernel and its control alike. `take_turn` is called around every round, and may hold the worker back."""

    @property
    def name(self) -> str: ...

    @property
    def replay(self) -> Replay | None:
        """It must be shown to be right too."""

    def time_calls(self, take_turn: Thunk) -> Rounds: ...

    def time_host(self, take_turn: Thunk) -> Rounds:
        """What a call costs its caller, apart from the work."""


@dataclass(frozen=True)
class Timing:
    timer: str
    calls: Rounds
    host: Rounds
    bytes: int
    ceiling_gbps: float
    flops: int | None = None
    sm_mhz: int | None = None
    disturbed: str = ""
