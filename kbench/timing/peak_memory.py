"""The most memory that a call holds at once, its results included and its inputs not."""

import os
from itertools import accumulate

import torch

from ..model.timer import TimedCall


def peak_bytes(call: TimedCall, device: torch.device) -> int:
    """For a backward, from the start of its forward, since what that saves is much of the point."""
    if call.restore:
        call.restore()
    both = call._replace(restore=None).prepare_and_run
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = _requested(device)["current"]
        both()
        return _requested(device)["peak"] - before
    # The CPU's allocator keeps no statistics, and reports only to a profiler.
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints, and that would pass for a crash's last words
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        both()
    events = [each for each in profile.kineto_results.events() if each.name() == "[memory]"]
    return max(accumulate((each.nbytes() for each in sorted(events, key=lambda x: x.start_ns())), initial=0))


def _requested(device: torch.device) -> dict[str, int]:
    """Unlike the bytes that are allocated, these do not depend on which blocks were free."""
    statistics: dict[str, int] = torch.cuda.memory_stats_as_nested_dict(device)["requested_bytes"]["all"]
    return statistics
