"""How a call is timed, and what comes of it. `kbench.timing` has the timers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

# The `timer` of a row.
GRAPH_TIMER = "graph"
EVENT_TIMER = "do_bench"  # the one timer whose times may include launch cost
CPU_TIMER = "cpu"
TRACE_TIMER = "trace"  # of a kernel time, which has columns of its own

Ceilings = dict[str, dict[int, float]]  # by size: GB/s for a device, and TFLOP/s for a device and a dtype
Thunk = Callable[[], object]


class Rounds(NamedTuple):
    """Microseconds, one figure a round. Figures at the same position were taken back to back."""

    kernel: tuple[float, ...] = ()
    control: tuple[float, ...] = ()


class Trace(NamedTuple):
    """Kernel times and launch counts from the device's own activity trace."""

    rounds: Rounds
    launches: int  # kernels, copies and memsets in one call
    control_launches: int


class Turns(NamedTuple):
    take: Thunk  # called around every round, and may hold this process back while another takes its own
    are_shared: bool


class TimedCall(NamedTuple):
    """`restore` and then `forward` come before every `run`, outside the span that is timed."""

    run: Thunk
    restore: Thunk | None = None  # puts back the inputs that a call overwrites
    forward: Thunk | None = None  # where `run` is its backward, or a `Prepared` kernel's preparation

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
    """Times a kernel and its control alike."""

    @property
    def name(self) -> str: ...

    @property
    def replay(self) -> Replay | None:
        """Returns the replay of what was timed, if there is one, so that its result can be checked too."""

    def time_calls(self, turns: Turns) -> Rounds: ...

    def time_host(self, turns: Turns) -> Rounds:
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
    peak_tflops: float | None = None
    peak_bytes: int | None = None
    control_peak_bytes: int | None = None
    trace: Trace | None = None
