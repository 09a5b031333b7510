"""Launching a compiled Triton kernel again without `kernel[grid](...)`, which binds and specialises every argument.

This is the only file that leans on Triton's internals. It does so only for the releases that it was tested with.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import triton

from .torch_internals import current_gpu, current_stream, is_only_gpu

OLDEST, NEWEST = (3, 6), (3, 9)


def relauncher(compiled: Any, programs: int, gpu: int, fixed: tuple[Any, ...]) -> Callable[..., None] | None:
    """Takes the leading arguments, which must specialise as the first launch's did. None asks for the public call."""
    release = _release(triton.__version__)
    if not OLDEST <= release <= NEWEST:
        return None
    try:
        launcher, runtime = compiled.run, triton.knobs.runtime
        if type(launcher).__name__ != "CudaLauncher" or _needs_more_than_arguments(launcher):
            return None
        launch, flags = launcher.launch, (compiled.function, launcher.launch_cooperative_grid, launcher.launch_pdl)
        settings: tuple[Any, ...]
        if is_flat := release == OLDEST:  # it builds a launcher for each signature; later ones share one
            settings = (*flags, None, None, compiled.packed_metadata, None, None, None)
        else:
            signature = (launcher.arg_annotations, launcher.kernel_signature)
            settings = (*flags, compiled.packed_metadata, None, None, None, None, None, *signature)
    except AttributeError:  # a fork of Triton
        return None
    is_current = is_only_gpu()

    def direct(*leading: Any) -> None:
        hook = runtime.launch_enter_hook  # a profiler must see every launch
        if getattr(hook, "calls", hook) or not (is_current or current_gpu() == gpu):
            with torch.cuda.device(gpu):
                compiled[programs, 1, 1](*leading, *fixed)
        elif is_flat:
            launch(programs, 1, 1, current_stream(gpu), *settings, *leading, *fixed)
        else:
            launch(programs, 1, 1, current_stream(gpu), *settings, leading + fixed)

    return direct


@cache
def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))


def _needs_more_than_arguments(launcher: Any) -> bool:
    return bool(launcher.global_scratch_size or launcher.profile_scratch_size or getattr(launcher, "gsan_enabled", 0))
