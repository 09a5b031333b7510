"""Turns a kernel's race with its caller's stream into a certain loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

_INPUT_DELAY_CYCLES = 5_000_000  # about 3 ms: a call is queued long before its inputs are there
_SIDE_DELAY_CYCLES = 3 * _INPUT_DELAY_CYCLES


def settle(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def busy_stream(device: torch.device) -> Iterator[None]:
    """Makes a stream current that is still at work, and holds up for longer any other that is switched to.

    A kernel that stays on the current stream, or waits for it and is waited for, cannot tell.
    """
    if device.type != "cuda":
        yield
        return
    switch, delayed = torch._C._cuda_setStream, {_stream(device).stream_id}

    def switch_and_delay(**stream: Any) -> None:
        switch(**stream)
        if stream["stream_id"] not in delayed and not torch.cuda.is_current_stream_capturing():
            delayed.add(stream["stream_id"])
            torch.cuda._sleep(_SIDE_DELAY_CYCLES)

    settle(device)
    with torch.cuda.stream(_stream(device)):
        torch.cuda._sleep(_INPUT_DELAY_CYCLES)
        torch._C._cuda_setStream = switch_and_delay  # type: ignore[assignment]
        try:
            yield
        finally:
            torch._C._cuda_setStream = switch


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    # torch hands out its streams in rotation; few kernels ask for this priority.
    return torch.cuda.Stream(device, priority=-2)
