"""Controls torch's global settings, which a kernel's file may change as it is imported."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from typing import Any

import torch

from .._compat.runtime import loaded_dynamo, set_cudnn_allow_tf32

_BACKENDS: Any = torch.backends


@contextmanager
def full_precision(device: torch.device, except_cudnn: bool = False) -> Iterator[None]:
    """Switches off TF32, autocast, flush-to-zero and 16-bit accumulation inside the block, for the reference.

    Afterwards every setting is the user's again, for the kernel and for the control that is timed.
    """
    cuda, mkldnn = _BACKENDS.cuda, _BACKENDS.mkldnn
    with ExitStack() as undo:
        _change(undo, torch.get_default_dtype(), torch.float32, torch.set_default_dtype)
        # A library built with -ffast-math switches subnormals off for the whole thread.
        _change(undo, sys.float_info.min / 2 == 0, False, torch.set_flush_denormal)
        for kind in ("cpu", "cuda"):
            _change(undo, torch.is_autocast_enabled(kind), False, partial(torch.set_autocast_enabled, kind))
        if torch.get_default_device().type != "cpu":  # a table that relies on it means the device of the run
            undo.enter_context(device)

        _change(
            undo, cuda.matmul.allow_fp16_accumulation, False, partial(setattr, cuda.matmul, "allow_fp16_accumulation")
        )
        _change(undo, cuda.fp16_bf16_reduction_math_sdp_allowed(), False, cuda.allow_fp16_bf16_reduction_math_sdp)
        undo.enter_context(_ieee([cuda.matmul, mkldnn.matmul, mkldnn.conv, mkldnn.rnn], _highest_matmul_precision))
        if not except_cudnn:
            undo.enter_context(without_cudnn_tf32())
        yield


@contextmanager
def without_cudnn_tf32() -> Iterator[None]:
    """Keeps cuDNN from rounding fp32 to TF32 inside the block, which torch allows by default."""
    cudnn = _BACKENDS.cudnn

    def by_the_older_flag(undo: ExitStack) -> None:
        _change(undo, cudnn.allow_tf32, False, set_cudnn_allow_tf32)

    with _ieee([cudnn.conv, cudnn.rnn], by_the_older_flag):
        yield


def lift_recompile_limit() -> None:
    """Keeps torch.compile compiling. After eight shapes it would run eagerly in silence, and that would be checked."""
    if dynamo := loaded_dynamo():
        dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = sys.maxsize


def lift_recompile_limit_on_first_use() -> None:
    """Makes `torch.compile` lift the limit, since a kernel may first import Dynamo during a call."""
    original = torch.compile

    @wraps(original)
    def compile_(*args: Any, **kwargs: Any) -> Any:
        compiled = original(*args, **kwargs)
        lift_recompile_limit()
        return compiled

    torch.compile = compile_


def _highest_matmul_precision(undo: ExitStack) -> None:
    _change(undo, torch.get_float32_matmul_precision(), "highest", torch.set_float32_matmul_precision)


@contextmanager
def _ieee(operators: list[Any], by_the_older_flag: Callable[[ExitStack], None]) -> Iterator[None]:
    """Sets these backends to IEEE fp32 inside the block.

    torch has an old and a new set of flags for TF32, and raises if they disagree, so both are set.
    """
    before = [each.fp32_precision for each in operators]
    try:
        with ExitStack() as undo:
            with suppress(RuntimeError):  # only the newer flags were set
                by_the_older_flag(undo)
            for each in operators:
                if each.fp32_precision not in ("ieee", "none"):
                    each.fp32_precision = "ieee"
            yield
    finally:
        for each, precision in zip(operators, before, strict=True):
            if each.fp32_precision != precision:
                each.fp32_precision = precision


def _change(undo: ExitStack, now: Any, wanted: Any, assign: Callable[[Any], object]) -> None:
    """Assigns `wanted` to a setting, and has `undo` put back its value of `now`."""
    if now != wanted:
        assign(wanted)
        undo.callback(assign, now)
