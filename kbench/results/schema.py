"""Declares the columns of a result file, as the fields of `Row`.

Released files must stay readable, so add a column at the end, and never redefine one.
"""

# ruff: noqa: RUF009 - _column returns a dataclass field

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from ..model.job import Key
from ..model.outcome import Cause, Remark, Status
from ..model.text import count
from ..model.timer import TRACE_TIMER
from .cells import (
    FLOAT,
    INDEX,
    INTEGER,
    KERNELS,
    NAME,
    OPTIONAL_TEXT,
    RATE,
    ROUNDS,
    STATUS,
    TEXT,
    TIME,
    TIMESTAMP,
    CellType,
    Times,
)

FORMAT = 1

# Limits on a file that is read, and so on one that is written. They bound the reader's memory, and leave room above
# the 100,000 rows, of about 1 kB each, that benchmarks/compare_speed.py measures.
MAX_BYTES = 512 * 2**20  # after any decompression
MAX_ROWS = 250_000

# ctypes raises OSError for a missing library.
MISSING_FILE_ERRORS = ("ImportError", "ModuleNotFoundError", "FileNotFoundError", "OSError")


class Column(NamedTuple):
    """The declaration of one column of a result file. Its name and position are those of its field in `Row`."""

    cell_type: CellType
    description: str = ""  # for the table in docs/results.md
    see: str = ""  # in place of a description: the column whose line in that table covers this one too
    rounds_of: str = ""  # for a list of rounds: the column that holds their median
    compared: bool = True  # False if no verdict of `kbench compare` needs it, which then saves parsing it


def _column(cell_type: CellType, description: str = "", default: Any = None, **options: Any) -> Any:
    """Returns the dataclass field for a column. `options` are those of `Column`."""
    return field(
        default=cell_type.empty if default is None else default,
        metadata={"column": Column(cell_type, description, **options)},
    )


@dataclass(slots=True)  # never changed once made, but a frozen class takes several times as long to construct
class Row:
    """One line of a result file: the verdict and the times of one backend on one case, with the run's provenance."""

    format: int = _column(INTEGER, "The format's version.", default=FORMAT)
    op: str = _column(NAME, "The row's key.")
    case: str = _column(NAME, see="op")
    backend: str = _column(NAME, see="op")
    dtype: str = _column(TEXT, "As the filters spell them; `+` joins several layouts.")
    shape: str = _column(TEXT, see="dtype")
    layout: str = _column(TEXT, see="dtype")
    status: Status = _column(STATUS, "`pass`, `fail` (wrong), `error` (raised, crashed or hung) or `skip`.")
    time_us: float | None = _column(TIME, "A call's time: the median of its rounds.")
    host_us: float | None = _column(TIME, "A call's host cost.")
    ref_us: float | None = _column(TIME, see="time_us")
    ref_host_us: float | None = _column(TIME, see="host_us")
    speedup: float | None = _column(RATE, "`ref_us / time_us`", compared=False)
    bytes: int | None = _column(INTEGER, "The bytes that a call must move, and GB/s by `time_us`.", compared=False)
    gbps: float | None = _column(RATE, see="bytes", compared=False)
    ceiling_gbps: float | None = _column(RATE, "The machine's bandwidth, and `gbps` divided by it.", compared=False)
    ceiling_share: float | None = _column(RATE, see="ceiling_gbps", compared=False)
    max_error: float | None = _column(FLOAT, "The largest finite absolute error.", compared=False)
    timer: str = _column(
        TEXT,
        "`graph`, `do_bench` or `cpu`; for a solution, `isolated-events` or `isolated-cpu`; "
        "for a test, `test-trace` or `test-cpu`.",
    )
    detail: str = _column(TEXT, "One line for people. Programs should read `cause`.")
    rounds_us: Times = _column(ROUNDS, "Each round's time. Equal positions ran back to back.", rounds_of="time_us")
    ref_rounds_us: Times = _column(ROUNDS, see="rounds_us", rounds_of="ref_us")
    host_rounds_us: Times = _column(ROUNDS, see="rounds_us", rounds_of="host_us")
    ref_host_rounds_us: Times = _column(ROUNDS, see="rounds_us", rounds_of="ref_host_us")
    seed: int = _column(INTEGER, "The run's seed; its filters and its settings, as JSON.", default=0)
    selection: str = _column(TEXT, see="seed")
    planned: int = _column(INTEGER, "The rows that the run planned; for a shard, also those of all shards.", default=0)
    device: str = _column(TEXT, "Such as `cuda:0` and `NVIDIA H200`. Only a CPU has `threads`.")
    hardware: str = _column(TEXT, see="device")
    threads: int | None = _column(INTEGER, see="device")
    torch: str = _column(TEXT, "Their versions.")
    triton: str = _column(TEXT, see="torch")
    python: str = _column(TEXT, see="torch")
    kbench: str = _column(TEXT, see="torch", compared=False)
    commit: str = _column(TEXT, "The commit of the table or `--impl`, with `-dirty` if edited.", compared=False)
    started: str = _column(TIMESTAMP, "The run's start, in UTC.", compared=False)
    suite: str = _column(TEXT, "The smallest suite that holds the case.")
    flops: int | None = _column(INTEGER, "The floating-point operations of a call.", compared=False)
    sm_mhz: int | None = _column(INTEGER, "On NVIDIA, the lowest SM clock, and what disturbed a round.")
    disturbed: str = _column(OPTIONAL_TEXT, see="sm_mhz")
    target: str = _column(OPTIONAL_TEXT, "An [inspection's](#rows-of-an-inspection) target and kernels.")
    kernels: str = _column(KERNELS, see="target")
    planned_in_all: int = _column(INTEGER, see="planned", default=0, compared=False)
    settings: str = _column(OPTIONAL_TEXT, see="seed", compared=False)
    code: str = _column(OPTIONAL_TEXT, "A digest of kbench and your files.", compared=False)
    # Causes, stages and remarks are text and not enums, so that a file from a later kbench with new ones still opens.
    cause: str = _column(OPTIONAL_TEXT, "[Why](#causes) the row did not pass.")
    margin: float | None = _column(
        FLOAT, "The error over its limit: at most 1 for a pass, `inf` where none is allowed.", compared=False
    )
    wrong_elements: int | None = _column(INTEGER, "The number of wrong elements in the first wrong output, and where.")
    first_index: tuple[int, ...] | None = _column(INDEX, see="wrong_elements")
    stage: str = _column(OPTIONAL_TEXT, "An error's [stage](#stages-and-remarks), exception or signal, and line.")
    error: str = _column(OPTIONAL_TEXT, see="stage")
    location: str = _column(OPTIONAL_TEXT, see="stage")
    remarks: str = _column(OPTIONAL_TEXT, "[Remarks](#stages-and-remarks), separated by spaces.")
    loaded: str = _column(OPTIONAL_TEXT, "Your files that this row first loaded, as `NAME@DIGEST`.", compared=False)
    after: str = _column(OPTIONAL_TEXT, "The earlier case that a failure needs, or `*` if no single one suffices.")
    kernel_us: float | None = _column(TIME, "On NVIDIA, the kernel time from the GPU's trace.")
    ref_kernel_us: float | None = _column(TIME, see="kernel_us")
    kernel_rounds_us: Times = _column(ROUNDS, see="rounds_us", rounds_of="kernel_us")
    ref_kernel_rounds_us: Times = _column(ROUNDS, see="rounds_us", rounds_of="ref_kernel_us")
    launches: int | None = _column(INTEGER, "A call's kernels, copies and memsets.")
    ref_launches: int | None = _column(INTEGER, see="launches")
    tflops: float | None = _column(RATE, "TFLOP/s, by kernel time if any, and the machine's peak.", compared=False)
    peak_tflops: float | None = _column(RATE, see="tflops", compared=False)
    roofline_share: float | None = _column(
        RATE, "`tflops` over the roofline, and whether `memory` or `compute` binds.", compared=False
    )
    bound: str = _column(OPTIONAL_TEXT, see="roofline_share", compared=False)
    peak_bytes: int | None = _column(INTEGER, "A call's peak memory.")
    ref_peak_bytes: int | None = _column(INTEGER, see="peak_bytes")
    solution: str = _column(OPTIONAL_TEXT, "A [solution's](problems.md) file, and the number of problems in its set.")
    problems: int | None = _column(INTEGER, see="solution")
    own_share: float | None = _column(
        FLOAT, "The share of a solution's time that is outside torch's operators.", compared=False
    )
    breakdown: str = _column(
        OPTIONAL_TEXT, "A solution's longest launches, as JSON: name, µs, and whether it is its own.", compared=False
    )
    timeline: str = _column(
        OPTIONAL_TEXT,
        "From [`profile`](profile.md), the kernel's steps and torch's as JSON: name, start and µs.",
        compared=False,
    )

    @property
    def key(self) -> Key:
        return self.op, self.case, self.backend

    @property
    def machine(self) -> str:
        """The hardware with its number of threads, or for an inspection the target."""
        return describe_hardware(self.hardware or self.target, self.threads)

    @property
    def is_broken(self) -> bool:
        """Whether the kernel failed or raised, as opposed to passing or being skipped."""
        return self.status in ("fail", "error")

    @property
    def could_not_run(self) -> bool:
        """Whether the row failed on a missing file or a failed build, which says nothing about the kernel."""
        return self.cause in (Cause.LOAD_FAILED, Cause.BUILD_FAILED) or self.error in MISSING_FILE_ERRORS

    @property
    def is_vacuous(self) -> bool:
        """Whether the case computes nothing, because its tensors are empty or the call must raise."""
        return self.has(Remark.REFUSED) or self.has(Remark.EMPTY)

    def has(self, remark: Remark) -> bool:
        return remark in self.remarks.split()


COLUMNS_BY_NAME: dict[str, Column] = {each.name: each.metadata["column"] for each in fields(Row)}
COLUMNS = tuple(COLUMNS_BY_NAME)
DEFAULTS: dict[str, Any] = {each.name: each.default for each in fields(Row)}
KEY_COLUMNS = ("op", "case", "backend")
NUMBER_COLUMNS = tuple(name for name, column in COLUMNS_BY_NAME.items() if column.cell_type.is_number)
# For each column of times, the column of its rounds.
ROUNDS_OF = {column.rounds_of: name for name, column in COLUMNS_BY_NAME.items() if column.rounds_of}


def describe_hardware(model: str, threads: int | None) -> str:
    return ", ".join(filter(None, [model, count(threads, "thread") if threads else ""]))


def by_kernel(rows: Sequence[Row]) -> dict[tuple[str, str], list[Row]]:
    """Groups rows by operator and backend."""
    groups = defaultdict(list)
    for row in rows:
        groups[row.op, row.backend].append(row)
    return groups


def with_rates(row: Row) -> Row:
    """Returns a timed row with its speedup, bandwidth and roofline columns computed from its times."""
    assert row.time_us
    gbps = None if row.bytes is None else row.bytes / row.time_us / 1e3
    return replace(
        row,
        speedup=row.ref_us / row.time_us if row.ref_us else None,
        gbps=gbps,
        ceiling_share=gbps / row.ceiling_gbps if gbps is not None and row.ceiling_gbps else None,
        **_roofline_columns(row, row.kernel_us or row.time_us),
    )


def _roofline_columns(row: Row, time_us: float) -> dict[str, Any]:
    if not row.flops:
        return {}
    tflops = row.flops / time_us / 1e6
    if not (row.bytes and row.ceiling_gbps and row.peak_tflops):
        return {"tflops": tflops}
    limit, bound = min((row.ceiling_gbps * row.flops / row.bytes / 1e3, "memory"), (row.peak_tflops, "compute"))
    return {"tflops": tflops, "roofline_share": tflops / limit, "bound": bound}


def by_kernel_time(row: Row) -> Row:
    """Returns the row as it is displayed: with its kernel time in place of the whole call's time, if it has one."""
    if not (row.time_us and row.kernel_us):
        return row
    return with_rates(
        replace(row, time_us=row.kernel_us, ref_us=row.ref_kernel_us, rounds_us=row.kernel_rounds_us, timer=TRACE_TIMER)
    )
