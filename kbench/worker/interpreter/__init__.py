"""Runs a user's Triton kernel with no GPU. All that kbench knows of the interpreter's insides is in this folder.

The interpreter differs from a GPU in known ways. Most are corrected; if a call meets one that is not,
a wrong result is the interpreter's.
"""

import importlib.util
import os
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from ...model.backends import MAX_INTERPRETED
from ...model.outcome import Cause
from ...model.stops import Skipped
from ...sources.tracebacks import root_cause
from .corrections import correct, correct_loop_bounds, wrap
from .log import Log, begin, log

__all__ = ["Log", "begin", "install", "log", "speed_up"]


@cache
def install() -> None:
    """Call this before the user's code is imported."""
    if not importlib.util.find_spec("triton"):
        return
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime import autotuner, interpreter

    speed_up()
    autotuner.Autotuner._bench = lambda *args, **kwargs: [1.0, 1.0, 1.0]  # so the first configuration is taken
    known = correct(interpreter)
    wrap(interpreter.GridExecutor, "__call__", lambda *args, **kwargs: _launch(interpreter, known, *args, **kwargs))


@cache
def speed_up() -> None:
    """Drops work that changes no result, and is half of the interpreter's time."""
    from triton.runtime import interpreter

    correct_loop_bounds(interpreter)
    patched: dict[int, Any] = {}

    def launch(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        patched.clear()
        return original(*args, **kwargs)

    def patch_once(patch: Any, function: Any) -> Any:
        """It patches all of triton.language anew for each call of a function such as tl.sum."""
        if (module := id(function.__globals__)) not in patched:
            patched[module] = patch(function)
        return patched[module]

    with suppress(AttributeError, TypeError):
        builder = interpreter.interpreter_builder
        builder.options = replace(builder.options, sanitize_overflow=False)  # computed, and asserted only in debug
        wrap(interpreter.GridExecutor, "__call__", launch)
        wrap(interpreter, "_patch_lang", patch_once)


def _launch(interpreter: Any, known: bool, launch: Any, executor: Any, /, *args: Any, **kwargs: Any) -> None:
    if log.too_large:
        raise Skipped(
            Cause.NEEDS_GPU, f"too large for Triton's interpreter, which takes up to {MAX_INTERPRETED:,} elements"
        )
    log.launched = True
    if not known and any(getattr(each, "dtype", None) is torch.bfloat16 for each in (*args, *kwargs.values())):
        log.known_fault = "computes bf16 wrongly"

    def as_compiled(name: str, value: Any) -> Any:
        """Compiled, a float argument is fp32 unless it is annotated otherwise."""
        annotation = str(executor.fn.__annotations__.get(name, "fp32"))
        if not (known and isinstance(value, float) and annotation.endswith(("fp32", "float32", "fp64", "float64"))):
            return value
        dtype, held = (interpreter.tl.float64, "f8") if "64" in annotation else (interpreter.tl.float32, "f4")
        return interpreter.tl.tensor(interpreter.TensorHandle(np.array([value], held), dtype), dtype)

    try:
        with np.errstate(all="ignore"):
            positional = [*map(as_compiled, executor.arg_names, args), *args[len(executor.arg_names) :]]
            launch(executor, *positional, **{name: as_compiled(name, each) for name, each in kwargs.items()})
    except Exception as error:
        if _needs_a_gpu(error):
            raise Skipped(
                Cause.NEEDS_GPU, "Triton's interpreter has no libdevice or inline assembly; this needs a GPU"
            ) from None
        raise


def _needs_a_gpu(error: BaseException) -> bool:
    """libdevice's functions return None there, and whatever uses that fails."""
    cause = root_cause(error)
    trace, used = cause.__traceback__, []
    while trace:
        frame, trace = trace.tb_frame, trace.tb_next
        if not frame.f_globals.get("__name__", "").startswith("triton."):
            names = frame.f_code.co_names
            used += [*names, *(getattr(frame.f_globals.get(name), "__module__", None) or "" for name in names)]
    return isinstance(cause, NotImplementedError) or (
        "None" in str(cause) and any("libdevice" in each for each in used)
    )
