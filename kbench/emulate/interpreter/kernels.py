"""Takes over the functions that `triton.jit` makes when it interprets."""

import os
import threading
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import interpreter

from ...loading import tracebacks
from ...model.outcome import Cause
from ...model.stops import JobStopped, Skipped
from ...model.text import one_line
from . import language
from .arithmetic import numpy_dtype
from .errors import InvalidKernel
from .launch import Launch
from .log import Log, log
from .syntax import rewritten

# The interpreter keeps a launch's state in globals, so launches from several threads take turns.
launch_lock = threading.RLock()
os.register_at_fork(before=launch_lock.acquire, after_in_parent=launch_lock.release, after_in_child=launch_lock.release)

listeners: list[Callable[[], None]] = []  # called after each launch, even one that was refused


class Compiled:
    """What a launch returns. A wrapper may size its grid by these figures, so they are plausible ones."""

    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(self, kernel: Any, options: dict[str, Any]) -> None:
        self.name, self._kernel, self._options = kernel.fn.__name__, kernel, options
        self.metadata = SimpleNamespace(name=self.name, shared=1024, num_warps=options.get("num_warps", 4))

    def _init_handles(self) -> None:
        """There is nothing to load."""

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, stream: Any = None) -> None:
            rest = {name: self._options[name] for name in self._kernel.arg_names[len(args) :] if name in self._options}
            self._kernel[grid](*args, **rest)

        return launch


def install(execute: Callable[[Launch], None]) -> None:
    builder = interpreter.interpreter_builder
    builder.options = replace(builder.options, sanitize_overflow=False)  # computed, and asserted only in debug
    interpreter._get_np_dtype = numpy_dtype
    define = interpreter.InterpretedFunction.__init__

    def note_and_define(kernel: Any, function: Any, **options: Any) -> None:
        Log.has_user_kernels |= not str(function.__module__).startswith(("triton.", "torch.", "kbench."))
        define(kernel, function, **options)

    interpreter.InterpretedFunction.__init__ = note_and_define
    interpreter.InterpretedFunction.run = lambda kernel, /, *args, **kwargs: _run(execute, kernel, *args, **kwargs)
    interpreter.InterpretedFunction.__call__ = lambda kernel, /, *args, **kwargs: rewritten(kernel.fn)(*args, **kwargs)


def _run(execute: Callable[[Launch], None], kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    if warmup:
        return Compiled(kernel, kwargs)
    log.launched = True
    if refusal := log.refuse():
        log.skip = refusal.outcome
        raise refusal
    for hook in kernel.pre_run_hooks:
        hook(*args, **kwargs)
    launch = Launch(kernel, grid, args, kwargs)
    with launch_lock:
        try:
            with language.interpreting():
                execute(launch)
        except Exception as error:
            if _is_the_interpreters(error):
                _refuse(launch.name, error)
            raise
        finally:
            for listener in listeners:
                listener()
    return Compiled(kernel, kwargs)


def _is_the_interpreters(error: Exception) -> bool:
    """A kernel that would not compile raises in its own lines, or in the checks of `triton.language`."""
    if isinstance(error, JobStopped | AssertionError | MemoryError | CompileTimeAssertionFailure | InvalidKernel):
        return False
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    is_inside = raised_in == Path(interpreter.__file__) or raised_in.is_relative_to(Path(__file__).parents[1])
    lacks_an_operation = isinstance(error, AttributeError) and error.obj is interpreter.interpreter_builder
    return is_inside or lacks_an_operation or raised_in.is_relative_to(Path(np.__file__).parent)


def _refuse(kernel: str, error: Exception) -> NoReturn:
    reason = str(error) if isinstance(error, NotImplementedError) else f"{type(error).__name__}: {error}"
    skip = Skipped(
        Cause.NEEDS_GPU,
        f"Triton's interpreter cannot run {kernel}: {one_line(reason, 200)}",
        location=tracebacks.locate(error),
    )
    log.skip, log.refusals[kernel] = skip.outcome, str(skip)
    raise skip from None
