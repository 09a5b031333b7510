"""One row of a result file. Released files must stay readable: add columns, never redefine one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from ..model.job import Key
from ..model.outcome import Cause, Remark, Status
from ..model.text import count
from ..model.timer import TRACE_TIMER

FORMAT = 1

# Limits on a file that is read, and so on one that is written.
MAX_BYTES = 512 * 2**20  # after any decompression
MAX_ROWS = 250_000
MAX_ROUNDS = 100

_MISSING_FILES = ("ImportError", "ModuleNotFoundError", "FileNotFoundError", "OSError")  # the last is ctypes'

Times = Sequence[float]  # one for each round


@dataclass(slots=True)  # never changed once made, but a frozen class takes several times as long to make
class Row:
    format: int = FORMAT
    op: str = ""
    case: str = ""
    backend: str = ""
    dtype: str = ""
    shape: str = ""
    layout: str = ""
    status: Status = "pass"
    time_us: float | None = None
    host_us: float | None = None
    ref_us: float | None = None
    ref_host_us: float | None = None
    speedup: float | None = None
    bytes: int | None = None
    gbps: float | None = None
    ceiling_gbps: float | None = None
    ceiling_share: float | None = None
    max_error: float | None = None
    timer: str = ""
    detail: str = ""
    rounds_us: Times = ()
    ref_rounds_us: Times = ()
    host_rounds_us: Times = ()
    ref_host_rounds_us: Times = ()
    seed: int = 0
    selection: str = ""
    planned: int = 0
    device: str = ""
    hardware: str = ""
    threads: int | None = None
    torch: str = ""
    triton: str = ""
    python: str = ""
    kbench: str = ""
    commit: str = ""
    started: str = ""
    suite: str = ""
    flops: int | None = None
    sm_mhz: int | None = None
    disturbed: str = ""
    target: str = ""
    kernels: str = ""
    planned_in_all: int = 0
    settings: str = ""
    code: str = ""
    cause: str = ""  # the value of a Cause; text, so that a later kbench may add more
    margin: float | None = None
    wrong_elements: int | None = None
    first_index: tuple[int, ...] | None = None
    stage: str = ""  # the value of a Stage
    error: str = ""
    location: str = ""
    remarks: str = ""  # values of Remark, separated by spaces
    loaded: str = ""  # stamps, separated by spaces: the user's code that no earlier row of this backend has
    after: str = ""  # the earlier case that a failure needs, or ALL_EARLIER
    kernel_us: float | None = None
    ref_kernel_us: float | None = None
    kernel_rounds_us: Times = ()
    ref_kernel_rounds_us: Times = ()
    launches: int | None = None
    ref_launches: int | None = None
    tflops: float | None = None
    peak_tflops: float | None = None
    roofline_share: float | None = None
    bound: str = ""  # "memory" or "compute"
    peak_bytes: int | None = None
    ref_peak_bytes: int | None = None
    solution: str = ""  # the file of a problem's solution
    problems: int | None = None  # that were selected for that solution's set, solved or not

    @property
    def key(self) -> Key:
        return self.op, self.case, self.backend

    @property
    def machine(self) -> str:
        return describe_hardware(self.hardware or self.target, self.threads)

    @property
    def is_broken(self) -> bool:
        return self.status in ("fail", "error")

    @property
    def could_not_run(self) -> bool:
        """Whether the row failed for want of a file or a build, which says nothing of the kernel."""
        return self.cause in (Cause.LOAD_FAILED, Cause.BUILD_FAILED) or self.error in _MISSING_FILES

    @property
    def is_vacuous(self) -> bool:
        """A pass in which nothing was computed."""
        return self.has(Remark.REFUSED) or self.has(Remark.EMPTY)

    def has(self, remark: Remark) -> bool:
        return remark in self.remarks.split()


def describe_hardware(model: str, threads: int | None) -> str:
    return ", ".join(filter(None, [model, count(threads, "thread") if threads else ""]))


def by_kernel(rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.op, row.backend].append(row)
    return groups


def with_rates(row: Row) -> Row:
    """Fills in the figures that follow from a row's times."""
    assert row.time_us
    gbps = None if row.bytes is None else row.bytes / row.time_us / 1e3
    return replace(
        row,
        speedup=row.ref_us / row.time_us if row.ref_us else None,
        gbps=gbps,
        ceiling_share=gbps / row.ceiling_gbps if gbps is not None and row.ceiling_gbps else None,
        **_roofline(row, row.kernel_us or row.time_us),
    )


def _roofline(row: Row, time_us: float) -> dict[str, Any]:
    if not row.flops:
        return {}
    tflops = row.flops / time_us / 1e6
    if not (row.bytes and row.ceiling_gbps and row.peak_tflops):
        return {"tflops": tflops}
    limit, bound = min((row.ceiling_gbps * row.flops / row.bytes / 1e3, "memory"), (row.peak_tflops, "compute"))
    return {"tflops": tflops, "roofline_share": tflops / limit, "bound": bound}


def by_kernel_time(row: Row) -> Row:
    """Returns the row as it is displayed: with its kernel time in the place of its time, if it has one."""
    if not (row.time_us and row.kernel_us):
        return row
    times = {"time_us": row.kernel_us, "ref_us": row.ref_kernel_us, "rounds_us": row.kernel_rounds_us}
    return with_rates(replace(row, **times, timer=TRACE_TIMER))  # type: ignore[arg-type]


COLUMNS = tuple(column.name for column in fields(Row))
INTEGER_COLUMNS = tuple(column.name for column in fields(Row) if column.type in (int, int | None))
NUMBER_COLUMNS = tuple(column.name for column in fields(Row) if column.type in (int, int | None, float | None))
RATE_COLUMNS = ("speedup", "gbps", "ceiling_gbps", "ceiling_share", "tflops", "peak_tflops", "roofline_share")
KEY_COLUMNS = ("op", "case", "backend")
ROUNDS_OF = {
    "time_us": "rounds_us",
    "ref_us": "ref_rounds_us",
    "host_us": "host_rounds_us",
    "ref_host_us": "ref_host_rounds_us",
    "kernel_us": "kernel_rounds_us",
    "ref_kernel_us": "ref_kernel_rounds_us",
}

# A spreadsheet runs a cell that starts like a formula, so such text is written behind an apostrophe.
TEXT_MARK = "'"
NEEDS_TEXT_MARK = ("=", "+", "-", "@", TEXT_MARK)
