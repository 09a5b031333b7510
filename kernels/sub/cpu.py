"""The `cpu` backend: hands a loop to cpu.cpp."""

from functools import cache, partial
from pathlib import Path

import torch
import tvm_ffi

from .._shared import native
from .._shared.elementwise_shortcut import Repeat
from .._shared.loop import Loop
from .._shared.native_loop import bind, pack
from .._shared.operands import Operand
from .._shared.scalars import Number

ONE_THREAD_UP_TO = 32768

_ffi_dtype = cache(tvm_ffi.convert)


@cache
def library() -> tvm_ffi.Function:
    return native.load_cpp(Path(__file__).with_suffix(".cpp"))


@cache
def complex_library() -> tvm_ffi.Function:
    return native.load_cpp(Path(__file__).with_name("cpu_complex.cpp"))


def add_scaled(
    out: torch.Tensor, a: Operand, b: Operand, factor: Number, dtype: torch.dtype, loop: Loop, fresh: bool
) -> Repeat:
    """`out = a + factor * b` in `dtype`. `fresh` says that `out` was just allocated."""
    run = bind(library(), loop.numel, ONE_THREAD_UP_TO, pack(loop), _ffi_dtype(dtype), fresh)
    run(out, a, b, factor)
    return Repeat(run)


def add_scaled_complex(
    out: torch.Tensor, a: Operand, b: Operand, factor: Number, dtype: torch.dtype, loop: Loop, fresh: bool
) -> Repeat:
    """The same for tensors that all have one complex dtype. tvm-ffi has no complex numbers, so each is a tensor."""
    encode = partial(torch.full, (), dtype=dtype, device="cpu")
    run = bind(complex_library(), loop.numel, ONE_THREAD_UP_TO, pack(loop), fresh)
    run(out, *(each if isinstance(each, torch.Tensor) else encode(each) for each in (a, b, factor)))
    return Repeat(run, encode)
