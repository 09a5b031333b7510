"""Notices a kernel that captures or replays a CUDA graph of its own.

kbench must keep out of such a capture: a synchronisation would break it, and any other work would become a part of the
graph. Nor can kbench capture a call that replays a graph, or see the operators that a replay runs.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import torch
from torch.cuda.graphs import CUDAGraph

from .._compat.dispatch import hide_from_dynamo
from .._compat.runtime import on_graph_pool

_METHODS = ("capture_begin", "capture_end", "replay")


@dataclass(eq=False)
class GraphUse:
    """What has been done with CUDA graphs inside a `watching_graphs` block."""

    has_graph: bool = False  # one was captured or replayed
    is_capturing: bool = False  # or torch.compile is warming a graph up, in that graph's memory


# Global, since a kernel may keep a bound `graph.replay` from one block and call it in another.
_watches: list[GraphUse] = []


@contextmanager
def watching_graphs() -> Iterator[GraphUse]:
    """Records the use of `torch.cuda.CUDAGraph` inside the block."""
    use, originals = GraphUse(), {name: getattr(CUDAGraph, name) for name in _METHODS}
    _watches.append(use)
    for name, method in originals.items():
        setattr(CUDAGraph, name, _watched(name, method))
    try:
        with on_graph_pool(partial(setattr, use, "is_capturing")):
            yield use
    finally:
        _watches.remove(use)
        for name, method in originals.items():
            setattr(CUDAGraph, name, method)


def is_capturing(device: torch.device) -> bool:
    """Whether a capture is under way: on the current stream, or on any if a `watching_graphs` block saw it begin."""
    if any(each.is_capturing for each in _watches):
        return True
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _watched(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def watched(*args: Any, **kwargs: Any) -> Any:
        for each in _watches:
            each.has_graph = True
            # From before the call, whose own operators set up the random generator for the graph.
            each.is_capturing |= name == "capture_begin"
        ends_capture = name != "replay"  # even by raising
        try:
            result = method(*args, **kwargs)
            ends_capture = name == "capture_end"
            return result
        finally:
            for each in _watches:
                each.is_capturing &= not ends_capture

    hide_from_dynamo(watched)
    return watched
