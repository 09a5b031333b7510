"""The result of a job, as typed data. `detail.py` puts it into words."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal, NamedTuple

from .loaded import LoadedFile
from .timer import Timing

Status = Literal["pass", "fail", "error", "skip"]


class Cause(str, Enum):
    """Why a job did not pass. Result files hold the values, so never change one; docs/results.md lists them."""

    status: Status

    def __new__(cls, value: str, status: Status = "fail") -> "Cause":
        member = str.__new__(cls, value)
        member._value_, member.status = value, status
        return member

    # A new cause also needs its words in detail.py, and a line in the table of docs/results.md.
    WRONG_VALUES = "wrong-values"
    BIASED = "biased"
    WRONG_FORM = "wrong-form"
    WRONG_REFUSAL = "wrong-refusal"
    UNWRITTEN_OUTPUT = "unwritten-output"
    UNINITIALISED_READ = "uninitialised-read"
    STRAY_READ = "out-of-bounds-read"
    STRAY_WRITE = "out-of-bounds-write"
    CHANGED_INPUT = "changed-input"
    ALIASED_RESULT = "aliased-result"
    STALE_RESULT = "stale-result"
    WRONG_LATER = "wrong-on-later-calls"
    NONDETERMINISTIC = "nondeterministic"
    SIDE_STREAM = "side-stream"
    EARLY_RETURN = "early-return"
    WRONG_REPLAY = "wrong-graph-replay"
    IMPOSSIBLY_FAST = "impossibly-fast"
    MISSING_GRADIENT = "missing-gradient"
    DOUBLED_GRADIENT = "doubled-gradient"
    FALSE_HINT = "false-hint"
    RACE = "data-race"
    OVERFLOW = "int32-overflow"
    TUNING = "corrupted-by-tuning"
    WRONG_RANDOMNESS = "wrong-randomness"
    CANNOT_LAUNCH = "cannot-launch"
    DECLINED = "declined"
    WRONG_WHEN_TIMED = "wrong-when-timed"
    TAMPERED = "tampered"
    FAILED_TEST = "failed-test"

    EXCEPTION = "exception", "error"
    OUT_OF_MEMORY = "out-of-memory", "error"
    TIMEOUT = "timeout", "error"
    KILLED = "killed", "error"
    CRASHED = "crashed", "error"
    LOAD_FAILED = "load-failed", "error"
    BUILD_FAILED = "build-failed", "error"
    NEEDS_JUDGE = "needs-judge", "error"

    NOT_IMPLEMENTED = "not-implemented", "skip"
    SIGNATURE_MISMATCH = "signature-mismatch", "skip"
    TOO_LARGE = "too-large", "skip"
    NEEDS_GPU = "needs-gpu", "skip"
    RANDOM_REFERENCE = "random-reference", "skip"
    TORCH_REFUSES = "torch-refuses", "skip"
    TOO_MANY_CRASHES = "too-many-crashes", "skip"
    NO_TRITON_LAUNCH = "no-triton-launch", "skip"
    NEEDS_DATA = "needs-data", "skip"
    NO_BACKWARD = "no-backward", "skip"
    MEANINGLESS = "meaningless", "skip"
    NOTHING_TO_VARY = "nothing-to-vary", "skip"
    MISSING_FILE = "missing-file", "skip"
    UNSUPPORTED = "unsupported", "skip"
    NOT_AUDITED = "not-audited", "skip"
    NOT_TIMED = "not-timed", "skip"


# One call on one set of values cannot show these.
NEED_SEVERAL_CALLS = {
    *(Cause.STALE_RESULT, Cause.WRONG_LATER, Cause.NONDETERMINISTIC),
    *(Cause.SIDE_STREAM, Cause.WRONG_REPLAY, Cause.ALIASED_RESULT),
}
ALL_EARLIER = "*"  # a failure did not come alone, and no one earlier case of its operator brings it
WORKER_LOST = {Cause.TIMEOUT, Cause.KILLED, Cause.CRASHED}
NO_ROOM = {Cause.OUT_OF_MEMORY, Cause.KILLED}  # as a machine that is short of memory does to a right kernel


class Remark(str, Enum):
    """A note on a row that does not change its verdict. Result files hold the values, so never change one."""

    REFUSED = "refused"
    EMPTY = "empty"
    INTERPRETED = "interpreted"
    INTERPRETED_BF16 = "interpreted-bf16"
    VARIES = "varies"
    READ_ZEROS = "read-zeros"
    CUDNN_TF32 = "cudnn-tf32"
    ROUNDED_OPERANDS = "rounded-operands"
    OPAQUE_REFERENCE = "opaque-reference"
    BY_ERROR_LEVEL = "by-error-level"
    HARMLESS_HINT = "harmless-false-hint"
    SAME_VALUE = "same-value-stored-twice"
    BLOCK_POINTERS = "block-pointers"
    NOT_COMPILED = "not-compiled"
    OTHER_TARGET = "other-target"
    CAUGHT_LAUNCH_ERROR = "caught-launch-error"
    AUTOTUNED = "autotuned"
    UNFIT_CONFIGURATION = "unfit-configuration"
    NO_TRACER = "no-tracer"
    OTHER_PROFILER = "other-profiler"
    TORCH_ONLY = "torch-only"
    UNUSED_KERNEL = "unused-kernel"
    WITHIN_TOLERANCE = "within-tolerance"
    OUTSIDE_TOLERANCE = "outside-tolerance"
    EXCLUDABLE = "excludable-input"
    REUSED_OUTPUT = "reused-output"
    EVAL_MODE = "eval-mode"
    OUTSIDE_CLOCK = "outside-clock"
    VACUOUS_ASSERTION = "vacuous-assertion"
    LOOSE_ASSERTION = "loose-assertion"
    FLAKY_ASSERTION = "flaky-assertion"
    TF32 = "tf32"


class Stage(str, Enum):
    """The step that a worker is in, which says whose fault a crash is. Result files hold the values."""

    STARTING = "starting"
    IMPORTING = "importing"
    INPUTS = "inputs"
    REFERENCE = "reference"
    KERNEL = "kernel"
    COMPARING = "comparing"
    JUDGING = "judging"
    COUNTING = "counting"
    TIMING = "timing"
    OVERHEAD = "overhead"
    REPLAY = "replay"
    CEILING = "ceiling"
    WAITING = "waiting"
    COMPILING = "compiling"
    LAUNCHER = "launcher"


TABLE_STAGES = {Stage.INPUTS, Stage.REFERENCE, Stage.JUDGING, Stage.COUNTING}  # in which only a table's code runs


class Region(NamedTuple):
    """The indices along one dimension outside which no element is wrong."""

    dim: int
    indices: range


class WrongElements(NamedTuple):
    """How many elements of an output are wrong, where they lie, and the first of them."""

    number: int
    total: int
    first: tuple[int, ...]
    got: object  # at `first`
    expected: object
    output: str = ""  # its name, unless it is all that was returned
    state: Literal["wrong", "poisoned", "unchanged"] = "wrong"
    shape: tuple[int, ...] = ()
    regions: tuple[Region, ...] = ()


class Bias(NamedTuple):
    """The mean error of an output, as a share of its values."""

    mean: float
    allowed: float
    in_size: bool  # away from zero is positive; otherwise upwards is

    @property
    def margin(self) -> float:
        return abs(self.mean) / self.allowed


class Errors(NamedTuple):
    """How far one output is from the right answer, over the elements that are finite in both."""

    absolute: float  # the largest
    relative: float  # the largest, where the answer is not zero
    rms: float  # over the RMS of the answer; NaN if that is zero
    largest_value: float  # of the answer, in size
    is_complete: bool  # False if a wrong NaN or infinity was left out


class Location(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    source: str = ""


Program = tuple[int, int, int]  # its ids along the axes of a grid


class Access(NamedTuple):
    """One load, store or atomic of a Triton program."""

    kind: str  # such as "load"
    location: Location
    program: Program


class Fault(NamedTuple):
    """One finding of the sanitizer in a Triton kernel, such as an out-of-bounds access or a race."""

    kind: Cause | Remark
    kernel: str
    location: Location
    offset: int = 0  # in elements from the argument's first; for a wild pointer, its address
    argument: str = ""
    elements: int | None = None  # from the argument's first to its last; None for a wild pointer
    access: Access | None = None
    other: Access | None = None  # the earlier one of a race
    meant: int | None = None  # the offset that overflowed
    configuration: str = ""  # the autotuner's
    message: str = ""  # in the place of an offset: the error that the launch would raise on a GPU

    @property
    def identity(self) -> object:
        """A key that is equal for the same finding in other programs and launches."""
        return (
            self.kind,
            self.argument,
            frozenset([self.location, self.other.location if self.other else self.location]),
        )

    @property
    def outcome(self) -> "Outcome":
        return Outcome(Cause(self.kind), fault=self, location=self.location, configuration=self.configuration)


@dataclass(frozen=True)
class Outcome:
    """The verdict on a job, with its evidence or its timing."""

    cause: Cause | None = None  # None for a pass
    message: str = ""  # what a guard saw, or what an exception or a dying process said
    elements: WrongElements | None = None
    bias: Bias | None = None
    errors: Errors | None = (
        None  # of the wrong output: against float64 if the next is set, or else against the reference
    )
    reference_errors: Errors | None = None  # of the reference's own output, against float64
    findings: tuple[str, ...] = ()  # what further calls showed about a wrong result
    max_error: float | None = None
    margin: float | None = None  # the worst error over its allowance
    stage: Stage | None = None  # of an error
    subject: str = ""  # the Triton kernel or the backend that did not compile, or what was being imported
    error: str = ""  # the type of an exception
    location: Location | None = None
    exit_code: int | None = None  # of a worker that died; negative for a signal
    timeout_s: float | None = None
    attempts: int = 0  # on a cluster, if each lost a whole Ray worker
    remarks: tuple[Remark, ...] = ()
    timing: Timing | None = None
    kernels: str = ""  # of an inspection
    after: str = ""  # the earlier case without which it does not go wrong, or ALL_EARLIER
    in_table: bool = False  # the error is a mistake in the user's table, and not the kernel's
    fault: Fault | None = None
    configuration: str = ""  # of an autotuner, with which it went wrong
    wants_second_look: bool = False  # the sanitizer may find a fault where this worker could not look
    loaded: tuple[LoadedFile, ...] = ()  # by its worker, since the job before

    @property
    def status(self) -> Status:
        return self.cause.status if self.cause else "pass"

    @property
    def is_broken(self) -> bool:
        """Whether the kernel failed or raised, as opposed to passing or being skipped."""
        return self.status in ("fail", "error")

    def with_remarks(self, *remarks: Remark) -> "Outcome":
        return replace(self, remarks=(*self.remarks, *remarks))

    def with_findings(self, *findings: str) -> "Outcome":
        return replace(self, findings=(*self.findings, *findings))
