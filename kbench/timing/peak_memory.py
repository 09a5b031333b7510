"""Measures the peak memory of a call."""

from itertools import accumulate

import torch

from .._compat.timing import record_cpu_allocations
from ..model.timer import TimedCall


def peak_bytes(call: TimedCall, device: torch.device) -> int:
    """Returns the most memory that a call holds at once from torch's allocator, with its results but not its inputs.

    A backward is measured together with its forward, so that the saved activations count.
    """
    if call.restore:
        call.restore()
    run = call._replace(restore=None).prepare_and_run
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = _requested_bytes(device)["current"]
        run()
        return _requested_bytes(device)["peak"] - before
    return max(accumulate(record_cpu_allocations(run), initial=0))  # the CPU's allocator keeps no statistics


def _requested_bytes(device: torch.device) -> dict[str, int]:
    """Returns the CUDA allocator's counters of requested bytes, which do not depend on the blocks that it cached."""
    statistics: dict[str, int] = torch.cuda.memory_stats_as_nested_dict(device)["requested_bytes"]["all"]
    return statistics
