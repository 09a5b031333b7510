"""What `kbench profile` learns about one case, as plain data that passes from a worker to the report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from .outcome import Location
from .targets import Kernel

Value = int | float | bool | str | None
Configuration = tuple[tuple[str, Value], ...]  # the constexprs and compiler options of a Triton launch, by name
Axes = tuple[tuple[str, tuple[Value, ...]], ...]  # the values that `--tune` gives for each name

COMPILER_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")


def label(configuration: Configuration) -> str:
    return ", ".join(f"{name}={value}" for name, value in configuration)


class Occupancy(NamedTuple):
    """How a launch fills the GPU, in theory."""

    share: float  # of an SM's threads
    limited_by: str  # "registers", "shared memory", "threads" or "blocks"
    programs: int  # in the grid
    multiprocessors: int
    per_multiprocessor: int  # the programs that one can hold at once

    @property
    def waves(self) -> float:
        return self.programs / (self.multiprocessors * self.per_multiprocessor)


class Step(NamedTuple):
    """One kernel, copy or memset of a call, or on a CPU one operator."""

    name: str
    start_us: float = 0  # from the start of the call's first step
    us: float | None = None  # None in the interpreter
    operator: str = ""  # of torch's, that launched it
    location: Location | None = None  # that called the operator
    stream: int = 0
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    registers: int = 0  # of a thread
    spills: int = 0  # bytes of a thread's local memory
    shared: int = 0  # bytes of a block
    occupancy: Occupancy | None = None
    counters: Mapping[str, float] | None = None  # from ncu


class Verdict(str, Enum):
    """The result of checking one configuration on one case."""

    RIGHT = "right"
    WRONG = "wrong"
    UNFIT = "out of resources"
    ERROR = "error"


class Tried(NamedTuple):
    """One configuration on one case."""

    configuration: Configuration
    verdict: Verdict
    detail: str = ""
    us: float | None = None  # of the whole call
    was_dropped: bool = False  # after its first rounds, as too slow


class Tuning(NamedTuple):
    """The configurations of one Triton kernel on one case."""

    kernel: str
    as_written: Configuration  # what the wrapper passes, or what the autotuner chose
    tried: tuple[Tried, ...]
    best: Configuration | None = None
    remeasured_us: tuple[float, float] | None = None  # as written and the best, in new rounds
    notes: tuple[str, ...] = ()


class Trying(NamedTuple):
    """Says what is about to run, so that a crash or a hang can be put down to it."""

    kernel: str
    configuration: Configuration


class Finished:
    """Says that a task has ended, with its worker still sound."""


class Failed(NamedTuple):
    """Says why a task could not be done."""

    reason: str


@dataclass
class Profile:
    """The steps of a call by the kernel and by torch, and what else was found out about them."""

    steps: list[Step] = field(default_factory=list)
    torch_steps: list[Step] = field(default_factory=list)
    synchronisations: list[Location | None] = field(default_factory=list)  # where the host waits for the GPU
    compiled: list[Kernel] = field(default_factory=list)  # its Triton kernels, as `kbench inspect` describes them
    tunings: list[Tuning] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def busy_us(steps: list[Step]) -> float:
    return sum(each.us or 0 for each in steps)


def elapsed_us(steps: list[Step]) -> float:
    """Returns the time of the steps and of the gaps before them."""
    return busy_us(steps) + sum(gaps_us(steps))


def gaps_us(steps: list[Step]) -> list[float]:
    """Returns the idle time before each step. Steps on several streams may overlap."""
    found, until = [], 0.0
    for each in steps:
        found.append(max(each.start_us - until, 0))
        until = max(until, each.start_us + (each.us or 0))
    return found
