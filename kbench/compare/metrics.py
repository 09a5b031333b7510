"""The times of a row that are judged."""

from typing import NamedTuple


class Metric(NamedTuple):
    name: str
    noun: str
    column: str
    control_column: str
    floor_us: float  # a smaller change is none, whatever share of the time it is


KERNEL = Metric("kernel", "kernel time", "kernel_us", "ref_kernel_us", floor_us=0.05)
TIME = Metric("time", "timing", "time_us", "ref_us", floor_us=0.5)
HOST = Metric("host", "host cost", "host_us", "ref_host_us", floor_us=1.0)
METRICS = (KERNEL, TIME, HOST)

# Beside a kernel time, the others are there to show gaps and host cost, and are far noisier than it is.
SECONDARY_THRESHOLD, SECONDARY_FLOOR_US = 0.05, 1.0
