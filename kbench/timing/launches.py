"""Times the kernels that a whole program launches, such as a test, and leaves out those of torch's operators."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

from .._compat.timing import custom_operator_name
from ..calls.cuda_graphs import watching_graphs
from ..model.timer import Launch
from .breakdown import MarkedOperators, short_name
from .cupti import Activity
from .trace import between_marks, marks

_NO_KERNELS = {*sys.stdlib_module_names, "torch", "triton", "numpy"}  # packages


class GpuLaunches:
    """Reads the launches from CUPTI's trace.

    A program's first run has markers around each operator, to learn which kernels are torch's. Later runs have none.
    """

    def __init__(self, device: torch.device, collect: Callable[[], list[Activity]]) -> None:
        self._device, self._collect, self._torchs = device, collect, set[bytes]()

    @contextmanager
    def running(self, is_first: bool) -> Iterator[list[Launch]]:
        """Yields a list, which has the block's launches once that has ended. A first run gives none."""
        launches: list[Launch] = []
        self._collect()
        if is_first:
            with _triton_launches() as by_triton, watching_graphs(), MarkedOperators(self._device, *marks()):
                yield launches
            activities = self._collect()
            inside = {each for marked in between_marks(activities) for each in marked}
            # A library may call cuBLAS as torch does, or replace torch's operators with Triton kernels.
            shared = {each.name for each in activities if each not in inside} | by_triton
            self._torchs = {each.name for each in inside} - shared
            return
        yield launches
        own = (each for each in self._collect() if each.name and each.name not in self._torchs)
        launches += (Launch(short_name(each), (each.end_ns - each.start_ns) / 1e3, is_own=True) for each in own)


class CpuLaunches:
    """Times each call of a custom operator or of an extension module's function, by the wall clock."""

    @contextmanager
    def running(self, is_first: bool) -> Iterator[list[Launch]]:
        launches: list[Launch] = []
        outermost, name, began_ns = None, "", 0

        def note(frame: FrameType, event: str, function: Any) -> None:
            nonlocal outermost, name, began_ns
            if outermost is None:
                if event == "c_call" and (name := custom_operator_name(function, frame) or _extension_name(function)):
                    outermost, began_ns = frame, time.perf_counter_ns()
            elif frame is outermost:
                launches.append(Launch(name, (time.perf_counter_ns() - began_ns) / 1e3, is_own=True))
                outermost = None

        previous = sys.getprofile()
        sys.setprofile(note)
        try:
            yield launches
        finally:
            sys.setprofile(previous)


def _extension_name(function: Any) -> str:
    module = function.__module__
    return f"{module}.{function.__name__}" if module and module.partition(".")[0] not in _NO_KERNELS else ""


@contextmanager
def _triton_launches() -> Iterator[set[bytes]]:
    """Yields the names of the Triton kernels that are launched inside the block."""
    from triton import knobs

    names: set[bytes] = set()
    knobs.runtime.launch_enter_hook.add(note := lambda launch: names.add(launch.get()["name"].encode()))
    try:
        yield names
    finally:
        knobs.runtime.launch_enter_hook.remove(note)
