"""Loads an operator's fast_path.cpp, which takes its usual calls from the arguments to the launch without Python.

That code raises no error of its own. It declines whatever is wrong or unusual, and Python then makes the call.
It has no launch plans of its own either: it asks Python for one, and keeps it for all calls that pass its guards.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import torch

from .._compat.dispatcher import PLAIN_TYPES
from .._compat.torch_internals import current_stream, probe_tensor
from .._compat.torch_version import NEGATES_ALPHA_AS_FLOAT
from . import plans
from .backends import Backends
from .operands import Operand
from .words import Word, word_of

Exported = tuple[list[int], object, object]  # a plan's integers, Triton's settings, and what must stay alive

_all: list["FastPath"] = []


def decline(*arguments: object) -> None:
    """Stands in for a fast path that is not built: it returns None, so Python makes the call."""
    return None


class FastPath:
    """One operator's C++ entry point, which is built on first use.

    `call` takes the operator's arguments, the backend, and whether the dispatcher has already seen the call. It returns
    the result, or None if it declines the call, and then it has written nothing.
    """

    def __init__(self, folder: Path, backends: Backends, records_gradients: bool = False) -> None:
        self.call: Callable[..., torch.Tensor | None] = decline
        self._source, self._backends = folder / "fast_path.cpp", backends
        self._forget: Callable[[], None] = decline
        self._is_tried, self._records_gradients = False, records_gradients
        _all.append(self)

    def planner(self, backend: str | None, device: torch.device) -> plans.Planner:
        """Returns a backend's planner for a call made in Python, and builds the fast path on first use."""
        if self._is_due(self._backends.name_of(backend, device)):
            self._load()
        planner: plans.Planner = self._backends.choose(backend, device).plan
        return planner

    def prepare(self, backend: str) -> None:
        """Builds a backend and the fast path now, so that a first call does not wait for them."""
        self._backends.load(backend)
        if self._is_due(backend):
            with ThreadPoolExecutor() as threads:
                if self._records_gradients:
                    threads.submit(_load_gradient)
                self._load()

    def _is_due(self, backend: str) -> bool:
        return not (self._is_tried or backend == "interpret" or os.environ.get("KBENCH_FAST_PATH") == "0")

    def _load(self) -> None:
        """Builds and loads fast_path.cpp. Without a C++ compiler or Python's headers, calls stay in Python."""
        from . import native

        self._is_tried = True
        if library := native.load_against_torch(self._source, f"-DKBENCH_NEGATES_AS_FLOAT={NEGATES_ALPHA_AS_FLOAT:d}"):
            create = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("create", library))
            probe, address = probe_tensor()  # shows whether a tensor is laid out as python.h expects
            given = (*PLAIN_TYPES, self._run_plan, current_stream, _load_gradient, probe, address)
            self.call, self._forget = (type(probe) is torch.Tensor and create(given)) or (decline, decline)

    def _run_plan(
        self, backend: str | None, operands: Sequence[Operand | None], dtype: torch.dtype, sizes: tuple[int, ...]
    ) -> Exported | None:
        """Plans and launches a call for the fast path, and returns the plan so that it can launch the next itself."""
        assert isinstance(operands[0], torch.Tensor)
        return _export(plans.run(self.planner(backend, operands[0].device), operands, dtype, sizes))


def forget() -> None:
    """Drops every launch plan."""
    plans.forget()
    for each in _all:
        each._forget()


@cache
def _load_gradient() -> int:
    """Builds gradient.cpp, and returns the address of its function, or 0 if it cannot be built.

    It is a library of its own because autograd's headers are slow to compile.
    """
    from . import native

    library = native.load_against_torch(Path(__file__).with_name("gradient.cpp"))
    return (ctypes.cast(library.record_subtraction, ctypes.c_void_p).value or 0) if library else 0


def _export(record: plans.Record) -> Exported | None:
    """Serialises a plan to the integers that plans.h reads, or returns None if only Python can launch it.

    Each list is written as its length and then its items.
    """
    plan, sizes, entries = record
    if None in entries:
        return None
    exported: list[int] = []
    settings = None
    for guard in (each.guard for each in sizes):
        exported += (
            guard.minimum,
            guard.maximum,
            len(guard.multiples),
            *(x for pair in guard.multiples.items() for x in pair),
        )
    exported += plan.scratch_dtype.itemsize, *_export_words([word_of(each) for each in plan.scratch]), len(entries)
    for launch, entry in zip(plan.launches, entries, strict=True):
        assert entry
        exported += entry.function, entry.launcher, entry.threads, entry.shared_bytes, launch.max_programs
        exported += *_export_words([word_of(each) for each in launch.blocks]), *_export_words(entry.words)
        settings = entry.settings
    return exported, settings, entries


def _export_words(words: Sequence[Word]) -> list[Any]:
    return [len(words), *(field for each in words for field in each)]
