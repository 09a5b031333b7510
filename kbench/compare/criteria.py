"""What a comparison judges, and by how much it may change: the times of a row, and the options."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from ..model.errors import UsageError


@dataclass(frozen=True)
class Criteria:
    threshold: float = 0.05
    allow_different_hardware: bool = False
    allow_missing: bool = False


def parse_threshold(text: str) -> float:
    """Converts a percentage such as "5%" or "5" to a fraction. Raises `UsageError` for "0.05", which is ambiguous."""
    match = re.fullmatch(r"([0-9]{1,6}(?:[.,][0-9]*)?|\.[0-9]+)\s*(%?)", text.strip())
    if not match:
        raise UsageError(f"--threshold takes a percentage such as 5%, not {text[:40]!r}")
    number = float(match[1].replace(",", "."))
    if 0 < number < 1 and not match[2]:
        raise UsageError(f"--threshold {number:g} is ambiguous; write {100 * number:g}% or {number:g}%")
    return number / 100


class Metric(NamedTuple):
    """One time of a row, with the result columns that hold it for the kernel and for its control."""

    name: str
    noun: str  # as the notes call it
    column: str
    control_column: str
    floor_us: float  # a smaller change never counts, whatever fraction of the time it is


# The floors are about the resolution of each timer: CUPTI ticks every 32 ns, and CUDA events resolve 0.5 µs.
# Host cost is Python's time, where a microsecond is a few function calls.
KERNEL = Metric("kernel", "kernel time", "kernel_us", "ref_kernel_us", floor_us=0.05)
TIME = Metric("time", "timing", "time_us", "ref_us", floor_us=0.5)
HOST = Metric("host", "host cost", "host_us", "ref_host_us", floor_us=1.0)
METRICS = (KERNEL, TIME, HOST)
