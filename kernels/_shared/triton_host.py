"""Launching Triton kernels: arguments that cause no recompilation, and the right device."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton.language as tl

from .._compat.torch_internals import current_gpu
from .._compat.triton_internals import SCRATCH_POINTERS, hash_callees_first, loaded_kernel, typed_comparisons
from . import cuda_driver
from .plans import Call, Divisor, Entry, Given
from .sizes import Size
from .triton_device import INTERPRETED
from .words import Part, Source, Word

_WARP_THREADS = 64 if torch.version.hip else 32

_interpreter_lock = threading.Lock()  # the interpreter patches triton.language while a kernel runs


class TritonKernel(NamedTuple):
    """A Triton kernel with its number of threads per program.

    Every argument must be a `Size`, a `Divisor`, a `Given`, a tuple of those, or else a constexpr.
    """

    function: Any
    threads: int

    def launch(self, programs: int, arguments: Sequence[Any], call: Call) -> Entry | None:
        words: list[Word] = []
        values = [_bind(each, call, words) for each in arguments]
        compiled = launch(self.function, programs, call.device, values, threads=self.threads)
        if compiled is None or not (loaded := loaded_kernel(compiled)):
            return None
        words += [Word(0, Source.CONSTANT)] * SCRATCH_POINTERS
        launcher = cuda_driver.launcher()
        return Entry(loaded.function, words, launcher, self.threads, loaded.shared_bytes, loaded.settings, compiled)


@cache
def triton_dtype(dtype: torch.dtype) -> Any:
    return getattr(tl, str(dtype).removeprefix("torch."))


def launch(kernel: Any, programs: int, device: torch.device, values: Sequence[Any], *, threads: int) -> Any:
    """Launches a Triton kernel on a device's current stream, with FMA contraction off."""
    if INTERPRETED:
        with _interpreter_lock, typed_comparisons(), np.errstate(all="ignore"):
            kernel[(programs,)](*values)
            return None
    hash_callees_first(kernel)
    with nullcontext() if device.index == current_gpu() else torch.cuda.device(device):
        return kernel[(programs,)](*values, num_warps=-(-threads // _WARP_THREADS), enable_fp_fusion=False)


def _bind(argument: Any, call: Call, words: list[Word]) -> Any:
    """Returns the value to pass Triton for a plan's argument, and appends its kernel parameters to `words`."""
    if not isinstance(argument, Given | Divisor | Size):
        return tuple(_bind(each, call, words) for each in argument) if isinstance(argument, tuple) else argument
    own = call.words(argument)
    if isinstance(argument, Given):
        operand = call.operands[argument.operand]
        if operand is None or isinstance(operand, torch.Tensor):
            words += own
            return torch.view_as_real(operand) if operand is not None and operand.is_complex() else operand
        # A number goes as two 32-bit halves, since Triton would narrow a Python float to fp32.
        own = [each._replace(part=half) for each in own for half in (Part.LOW, Part.HIGH)]
    words += (hidden := [each._replace(is_hidden=True) for each in own])
    return hidden[0].value() if isinstance(argument, Size) else tuple(each.value() for each in hidden)
