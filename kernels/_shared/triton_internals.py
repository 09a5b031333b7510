"""What the driver needs to launch a kernel that Triton has compiled, so that `kernel[grid](...)` can be left out.

This is the only file that leans on Triton's internals. It does so only for the releases that it was tested with.
"""

from collections.abc import Sequence
from typing import Any

import triton

from . import cuda_driver
from .plans import Entry
from .words import Source, Word

OLDEST, NEWEST = (3, 6), (3, 9)
_SCRATCH_POINTERS = [Word(0, Source.CONSTANT)] * 2  # Triton adds these to every kernel's parameters


def entry_of(compiled: Any, words: Sequence[Word], threads: int) -> Entry | None:
    if not OLDEST <= tuple(map(int, triton.__version__.split(".")[:2])) <= NEWEST:
        return None
    try:
        if type(compiled.run).__name__ != "CudaLauncher" or _needs_more_than_arguments(compiled.run):
            return None
        function, shared_bytes, settings = compiled.function, compiled.metadata.shared, triton.knobs.runtime
    except AttributeError:  # a fork of Triton
        return None
    parameters = [*words, *_SCRATCH_POINTERS]
    return Entry(function, parameters, cuda_driver.launcher(), threads, shared_bytes, settings, compiled)


def _needs_more_than_arguments(launcher: Any) -> bool:
    return bool(launcher.global_scratch_size or launcher.profile_scratch_size or getattr(launcher, "gsan_enabled", 0))
