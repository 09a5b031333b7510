"""The three times of a row that a comparison judges: kernel time, the time of the whole call, and host cost."""

from typing import NamedTuple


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
