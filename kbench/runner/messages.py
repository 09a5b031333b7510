"""What a worker and its parent say to each other."""

from dataclasses import dataclass, field

from ..backends import Backend
from ..catalog import Table
from ..inspection.targets import Target
from ..layouts import Shape
from ..results.schema import Status
from ..timing.rounds import Paired
from .child import Tree


@dataclass(frozen=True)
class Setup:
    """All that a worker needs to rebuild any of its cases from an id."""

    backend: Backend
    device: str
    tables: tuple[Table, ...]
    extra_shapes: tuple[Shape, ...] = ()
    seed: int = 0
    timed: bool = True
    tree: Tree | None = None
    guards: bool = True
    target: Target | None = None  # compile for this GPU, and run nothing
    warms_up: bool = False  # that is done only to fill the caches


@dataclass(frozen=True)
class Ready:
    hardware: str = ""
    threads: int | None = None
    broken: dict[Table, str] = field(default_factory=dict)  # operators whose backend did not build, and why


@dataclass(frozen=True)
class Job:
    table: Table
    case: str
    may_capture: bool = True
    paced: bool = False


@dataclass(frozen=True)
class ShrinkJob:
    table: Table
    case: str
    detail: str  # of its row
    budget_s: float  # with none, the kernel is not run, and the script holds the case as it is


@dataclass(frozen=True)
class Shrunk:
    """The smallest failing call so far. A worker sends each as it finds it, since the next may kill it."""

    summary: str
    script: str


@dataclass(frozen=True)
class Turn:
    """A paced worker sends this around each round, and goes on when it is sent back."""


# It is done once for each worker, and is no part of the case's time limit.
MEASURING_CEILING = "measuring the machine's ceiling"
WAITING_FOR_DEVICE = "waiting for another kbench to finish timing"  # nor is this


@dataclass(frozen=True)
class Stage:
    """What the worker is about to do, in case it is the last thing that it says."""

    doing: str


@dataclass(frozen=True)
class Timing:
    timer: str
    device: Paired
    host: Paired
    bytes: int
    ceiling_gbps: float
    flops: int | None = None
    sm_mhz: int | None = None
    disturbed: str = ""


@dataclass(frozen=True)
class Outcome:
    status: Status
    detail: str = ""
    max_error: float | None = None
    timing: Timing | None = None
    spoilt: bool = False  # the worker must not be used again
    capture_failed: bool = False
    kernels: str = ""  # of an inspection
