"""The types that describe a call to be timed, and its measurements. `kbench.timing` has the timers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

# The `timer` of a row.
GRAPH_TIMER = "graph"
EVENT_TIMER = "do_bench"  # its times may include launch cost
CPU_TIMER = "cpu"
ISOLATED_TIMERS = {"cpu": "isolated-cpu", "cuda": "isolated-events"}  # of a solution, by the type of device
TEST_TIMERS = {"cpu": "test-cpu", "cuda": "test-trace"}  # of the launches that a test makes
TRACE_TIMER = "trace"  # of a kernel time, which has columns of its own

Ceilings = dict[str, dict[int, float]]  # by size: GB/s under "DEVICE", and TFLOP/s under "DEVICE DTYPE"
Thunk = Callable[[], object]


class Rounds(NamedTuple):
    """The times of a kernel and of its control in µs, one for each round. Those at one index were taken together."""

    kernel: tuple[float, ...] = ()
    control: tuple[float, ...] = ()


class Trace(NamedTuple):
    """Kernel times and launch counts from the device's own activity trace."""

    rounds: Rounds
    launches: int  # kernels, copies and memsets in one call
    control_launches: int


class Launch(NamedTuple):
    """The time that one call spends in one GPU kernel, or on a CPU in one of torch's operators."""

    name: str
    us: float
    is_own: bool  # none of torch's operators launched it


class Turns(NamedTuple):
    """Lets two workers alternate their timing rounds on one device, as the two sides of a gate do."""

    take: Thunk  # called around every round, and may hold this process back while another takes its own
    are_shared: bool  # whether there is another worker


class TimedCall(NamedTuple):
    """A call to be timed, with the untimed steps that come before each `run`: `expire`, `restore` and `forward`."""

    run: Thunk
    restore: Thunk | None = None  # puts back the inputs that a call overwrites
    forward: Thunk | None = None  # where `run` is its backward, or a `Prepared` kernel's preparation
    expire: Thunk = lambda: None  # raises the inputs' versions, so that no call finds its work in a cache

    @property
    def needs_preparing(self) -> bool:
        """Whether the preparation gives the device any work."""
        return bool(self.restore or self.forward)

    def prepare(self) -> None:
        self.expire()
        if self.restore:
            self.restore()
        if self.forward:
            self.forward()

    def prepare_and_run(self) -> None:
        self.prepare()
        self.run()


class Replay(NamedTuple):
    """A CUDA graph of the kernel's call that was timed, and the result that replaying it writes."""

    run: Thunk
    result: Any


class Timer(Protocol):
    """Times a kernel and its control by the same method."""

    @property
    def name(self) -> str: ...

    @property
    def replay(self) -> Replay | None:
        """Returns the replay of what was timed, if there is one, so that its result can be checked too."""

    def time_calls(self, turns: Turns) -> Rounds: ...

    def time_host(self, turns: Turns) -> Rounds:
        """Measures the host's overhead for a call, without the kernel's own work."""


@dataclass(frozen=True)
class Timing:
    """Everything that was measured about the speed and memory of one case."""

    timer: str
    calls: Rounds
    host: Rounds
    bytes: int  # that a call must read and write
    ceiling_gbps: float
    flops: int | None = None
    sm_mhz: int | None = None
    disturbed: str = ""
    peak_tflops: float | None = None
    peak_bytes: int | None = None
    control_peak_bytes: int | None = None
    trace: Trace | None = None
    breakdown: tuple[Launch, ...] = ()  # of a solution's call, the longest first

    @property
    def own_share(self) -> float | None:
        """The share of a solution's time that its own kernels take, if that is known."""
        whole = sum(each.us for each in self.breakdown)
        return sum(each.us for each in self.breakdown if each.is_own) / whole if whole else None
