"""The entry point of every interpreted launch: it runs the launch, and submits its report to the open recordings."""

import os
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from triton.compiler.errors import CompileTimeAssertionFailure

from ..._compat.aten_overrides import torchs_own_kernels
from ..._compat.triton.interpreter import KernelCall, is_interpreter_error, take_over_kernels
from ..._compat.triton.jit_functions import interpreted_functions, restore_language
from ...loading import tracebacks
from ...model.outcome import Cause
from ...model.stops import JobStopped, Skipped, WrongResult
from ...model.text import one_line
from ..autotuners import current_configuration
from ..reports import Report, innermost_recording, submit
from . import language, note_kernel
from .arithmetic import GpuBuilder
from .errors import InvalidKernel
from .launch import Launch
from .syntax import rewritten

# Triton's interpreter keeps a launch's state in globals, so launches from several threads take turns.
launch_lock = threading.RLock()
os.register_at_fork(before=launch_lock.acquire, after_in_parent=launch_lock.release, after_in_child=launch_lock.release)

Accept = Callable[[KernelCall, Report, str], Launch]  # takes the label of the autotune configuration too


def install(accept: Accept, execute: Callable[[Launch], None]) -> None:
    """Has `accept` make or reject every interpreted launch, and `execute` run it, for the rest of the process."""
    restore_language()
    for function in interpreted_functions():
        note_kernel(function)
    take_over_kernels(note_kernel, partial(_launch_and_report, accept, execute), rewritten)


@torchs_own_kernels()
def _launch_and_report(accept: Accept, execute: Callable[[Launch], None], call: KernelCall) -> None:
    recording, report = innermost_recording(), Report(launched=True)
    try:
        refusal = recording.refuse()
        # A launch that is not run must still be one that a GPU accepts, unless its arguments are made up.
        if not (refusal and refusal.outcome.cause is Cause.NEEDS_DATA):
            for hook in call.pre_run_hooks:
                hook(*call.args, **call.kwargs)
            with launch_lock:
                launch = accept(call, report, current_configuration())
        if refusal:
            report.skip = refusal.outcome
            raise refusal
        _interpret(execute, launch)
    finally:
        with launch_lock:
            submit(report)
        if recording.stops_at_fault and recording.report.faults:  # the fault is the likely cause of any exception
            raise WrongResult.of(recording.report.faults[0])


def _interpret(execute: Callable[[Launch], None], launch: Launch) -> None:
    """Runs a launch. Raises `Skipped` if the interpreter cannot run the kernel, and passes the kernel's errors on."""
    try:
        with launch_lock, language.patched(), GpuBuilder.activate().reporting_to(launch.report):
            execute(launch)
    except Exception as error:
        if not _is_interpreter_limit(error):
            raise
        reason = str(error) if isinstance(error, NotImplementedError) else f"{type(error).__name__}: {error}"
        message = f"Triton's interpreter cannot run {launch.name}: {one_line(reason, 200)}"
        skip = Skipped(Cause.NEEDS_GPU, message, location=tracebacks.locate(error))
        launch.report.skip = skip.outcome
        launch.report.refusals[launch.name] = str(skip)
        raise skip from None


def _is_interpreter_limit(error: Exception) -> bool:
    """Whether an exception comes from a limit of the interpreter, and not from a mistake in the kernel.

    A kernel that would not compile raises in its own lines, or in the checks of `triton.language`.
    """
    if isinstance(error, JobStopped | AssertionError | MemoryError | CompileTimeAssertionFailure | InvalidKernel):
        return False
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    emulate, numpy = Path(__file__).parents[1], Path(np.__file__).parent
    return is_interpreter_error(error, raised_in) or emulate in raised_in.parents or numpy in raised_in.parents
