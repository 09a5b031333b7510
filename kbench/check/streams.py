"""Turns a kernel's race with its caller's stream into a certain loss."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

_INPUT_DELAY_CYCLES = 5_000_000  # about 3 ms: a call is queued long before its inputs are there
_SIDE_DELAY_CYCLES = 3 * _INPUT_DELAY_CYCLES


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def busy_stream(device: torch.device, delays_others: bool, is_default: bool = False) -> Iterator[set[int]]:
    """Makes a stream current that is still at work, and yields the set of other streams that get switched to.

    A kernel that does not wait for the current stream then reads its inputs too early. With `delays_others`,
    one that the current stream does not wait for writes too late. A right kernel cannot tell.
    """
    others: set[int] = set()
    if device.type != "cuda":
        yield others
        return
    switch, busy = torch._C._cuda_setStream, torch.cuda.default_stream(device) if is_default else _stream(device)

    def switch_and_note(**stream: Any) -> None:
        switch(**stream)
        if stream["stream_id"] not in (*others, busy.stream_id):
            others.add(stream["stream_id"])
            if delays_others and not torch.cuda.is_current_stream_capturing():
                torch.cuda._sleep(_SIDE_DELAY_CYCLES)

    synchronize(device)
    with torch.cuda.stream(busy):
        torch.cuda._sleep(_INPUT_DELAY_CYCLES)
        torch._C._cuda_setStream = switch_and_note  # type: ignore[assignment]
        try:
            yield others
        finally:
            torch._C._cuda_setStream = switch


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    # torch hands out its streams in rotation; few kernels ask for this priority.
    return torch.cuda.Stream(device, priority=-2)
