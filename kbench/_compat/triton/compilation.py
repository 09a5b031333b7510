"""Triton's asynchronous compilation, in which a `warmup` hands its kernel to a pool of threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any


def can_compile_in_threads(tuner: Any) -> bool:
    """Whether a `warmup` of an autotuner's kernel compiles it and does nothing else.

    An interpreted kernel compiles nothing, and a wrapper other than `triton.heuristics` might launch or tune.
    """
    from triton.runtime._async_compile import active_mode
    from triton.runtime.autotuner import Heuristics
    from triton.runtime.jit import JITFunction

    kernel = tuner.fn
    while type(kernel) is Heuristics:
        kernel = kernel.fn
    return issubclass(type(kernel), JITFunction) and active_mode.get() is None


def compile_in_threads(warm_up: Callable[[], object], threads: int) -> None:
    """Calls `warm_up`, and waits for the kernels that it asks for. One that fails raises when it is launched."""
    from triton.runtime._async_compile import AsyncCompileMode

    def run() -> None:
        with ThreadPoolExecutor(threads, "kbench-compiler") as pool, AsyncCompileMode(pool, ignore_errors=True):
            warm_up()

    copy_context().run(run)  # Triton 3.6 leaves the mode active if its exit raises
