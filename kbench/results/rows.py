"""Turns the outcome of a job into a row."""

from array import array
from statistics import median
from typing import Any, NamedTuple

from ..model.detail import describe, signal_name
from ..model.job import Job
from ..model.machine import Machine
from ..model.outcome import Outcome
from ..model.timer import Timing, Trace
from .schema import Row, with_rates


class Result(NamedTuple):
    """A finished job, with its outcome and the machine that ran it."""

    job: Job
    outcome: Outcome
    machine: Machine


def make_row(result: Result, **run_columns: Any) -> Row:
    """Returns the row for a finished job. `run_columns` are the columns that describe the run, such as `seed`."""
    job, outcome, machine = result
    op, case, backend = job.key
    wrong, location = outcome.elements, outcome.location
    row = Row(
        op=op,
        case=case,
        backend=backend,
        dtype=job.case.dtype,
        shape=job.case.shape,
        layout=job.case.layout,
        suite=job.case.suite,
        status=outcome.status,
        cause=outcome.cause.value if outcome.cause else "",
        detail=describe(outcome),
        max_error=outcome.max_error,
        margin=outcome.margin,
        wrong_elements=wrong.number if wrong else None,
        first_index=wrong.first if wrong else None,
        stage=outcome.stage.value if outcome.stage else "",
        error=signal_name(outcome.exit_code) if outcome.exit_code and outcome.exit_code < 0 else outcome.error,
        location=f"{location.file}:{location.line}" if location else "",
        remarks=" ".join(each.value for each in outcome.remarks),
        kernels=outcome.kernels,
        after=outcome.after,
        solution=str(job.implementation.solution or ""),
        problems=job.implementation.problems_in_set,
        **machine._asdict(),
        **(_timing_columns(outcome.timing) if outcome.timing else {}),
        **run_columns,
    )
    return with_rates(row) if outcome.timing else row


def _timing_columns(timing: Timing) -> dict[str, Any]:
    calls, host = timing.calls, timing.host
    return {
        "timer": timing.timer,
        "time_us": median(calls.kernel),
        "ref_us": median(calls.control),
        "host_us": median(host.kernel) if host.kernel else None,
        "ref_host_us": median(host.control) if host.control else None,
        "bytes": timing.bytes,
        "flops": timing.flops,
        "ceiling_gbps": timing.ceiling_gbps,
        "sm_mhz": timing.sm_mhz,
        "disturbed": timing.disturbed,
        "peak_tflops": timing.peak_tflops,
        "peak_bytes": timing.peak_bytes,
        "ref_peak_bytes": timing.control_peak_bytes,
        **(_trace_columns(timing.trace) if timing.trace else {}),
        # A long run keeps every row, and tuples would take twice the memory.
        "rounds_us": array("d", calls.kernel),
        "ref_rounds_us": array("d", calls.control),
        "host_rounds_us": array("d", host.kernel),
        "ref_host_rounds_us": array("d", host.control),
    }


def _trace_columns(trace: Trace) -> dict[str, Any]:
    return {
        "kernel_us": median(trace.rounds.kernel),
        "ref_kernel_us": median(trace.rounds.control),
        "kernel_rounds_us": array("d", trace.rounds.kernel),
        "ref_kernel_rounds_us": array("d", trace.rounds.control),
        "launches": trace.launches,
        "ref_launches": trace.control_launches,
    }
