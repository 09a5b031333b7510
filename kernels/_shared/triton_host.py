"""Launching Triton kernels: arguments that cause no recompilation, and the right device."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl

from .plans import Call, Divisor, Entry, Given
from .sizes import Size
from .torch_internals import current_gpu
from .triton_device import INTERPRETED
from .triton_internals import entry_of, typed_comparisons
from .words import Part, Word

_WARP = 64 if torch.version.hip else 32

_interpreter = threading.Lock()  # it patches triton.language while a kernel runs


class TritonKernel(NamedTuple):
    """Any argument that is no `Size`, `Divisor` or `Given`, nor a tuple of those, must be a constexpr."""

    function: Any
    threads: int

    def launch(self, programs: int, arguments: Sequence[Any], call: Call) -> Entry | None:
        words: list[Word] = []
        values = [_bind(each, call, words) for each in arguments]
        compiled = launch(self.function, programs, call.device, values, threads=self.threads)
        return None if compiled is None else entry_of(compiled, words, self.threads)


@cache
def triton_dtype(dtype: torch.dtype) -> Any:
    return getattr(tl, str(dtype).removeprefix("torch."))


def launch(kernel: Any, programs: int, device: torch.device, values: Sequence[Any], *, threads: int) -> Any:
    """Run on `device` and its current stream. Only what the source writes as an fma is fused."""
    if INTERPRETED:
        with _interpreter, typed_comparisons(), np.errstate(all="ignore"):
            kernel[(programs,)](*values)
            return None
    with nullcontext() if device.index == current_gpu() else torch.cuda.device(device):
        return kernel[(programs,)](*values, num_warps=-(-threads // _WARP), enable_fp_fusion=False)


def _bind(argument: Any, call: Call, words: list[Word]) -> Any:
    """What Triton is given for an argument. The words that the compiled kernel takes for it are added to `words`."""
    if not isinstance(argument, Given | Divisor | Size):
        return tuple(_bind(each, call, words) for each in argument) if isinstance(argument, tuple) else argument
    own = call.words(argument)
    if isinstance(argument, Given):
        operand = call.operands[argument.operand]
        if operand is None or isinstance(operand, torch.Tensor):
            words += own
            return torch.view_as_real(operand) if operand is not None and operand.is_complex() else operand
        own = [
            each._replace(part=half) for each in own for half in (Part.LOW, Part.HIGH)
        ]  # a float would be cut to fp32
    words += (hidden := [each._replace(is_hidden=True) for each in own])
    return hidden[0].value() if isinstance(argument, Size) else tuple(each.value() for each in hidden)
