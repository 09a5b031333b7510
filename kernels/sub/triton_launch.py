"""The `triton` and `interpret` backends: launches a loop, in pieces if need be."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from .._shared import triton_host
from .._shared.elementwise_shortcut import Repeat
from .._shared.loop import Loop
from .._shared.operands import Operand
from .._shared.scalars import Number
from .._shared.triton_host import VECTOR_BYTES, hide, hide_divisor, hide_number, triton_dtype
from .triton_choice import Memory, choose
from .triton_device_complex import complex_indexed

_COMPLEX_THREADS, _COMPLEX_BYTES = 256, 8192  # of a program


def add_scaled(
    out: torch.Tensor, a: Operand, b: Operand, factor: Number, dtype: torch.dtype, loop: Loop, fresh: bool
) -> Repeat | None:
    """`out = a + factor * b` in `dtype`."""
    encode, pieces = partial(hide_number, dtype=dtype), triton_host.pieces(loop)
    for offsets, piece in pieces:
        arguments: list[Any] = []
        memories: list[Memory | None] = []
        for operand, offset in zip((out, a, b), offsets, strict=True):
            if isinstance(operand, torch.Tensor):
                start = triton_host.advance(operand, offset)
                arguments.append(start)
                memories.append(Memory(start.dtype, start.data_ptr() % VECTOR_BYTES == 0))
            else:
                arguments.append(encode(operand))
                memories.append(None)
        kernel, programs, threads, fixed = choose(piece, tuple(memories), dtype)
        again = triton_host.launch(kernel, programs, out.device, (*arguments, encode(factor)), fixed, threads=threads)
    return Repeat(again.run, encode, again.takes_addresses) if len(pieces) == 1 else None


def add_scaled_complex(
    out: torch.Tensor, a: Operand, b: Operand, factor: Number, dtype: torch.dtype, loop: Loop, fresh: bool
) -> Repeat | None:
    """The same for tensors that all have one complex dtype."""
    part, block, pieces = dtype.to_real(), _COMPLEX_BYTES // dtype.itemsize, triton_host.pieces(loop)
    constants = (not isinstance(a, torch.Tensor), not isinstance(b, torch.Tensor), triton_dtype(part), block)

    def encode(number: Number) -> object:
        return hide_number(number.real, part), hide_number(number.imag, part)

    for offsets, piece in pieces:
        arguments = [
            triton_host.advance(each, offset) if isinstance(each, torch.Tensor) else encode(each)
            for each, offset in zip((out, a, b, factor), (*offsets, 0), strict=True)
        ]
        strides = tuple(tuple(map(hide, each)) for each in piece.strides)
        fixed = (hide(piece.numel), tuple(map(hide_divisor, piece.sizes)), strides, *constants)
        programs, pairs = triton_host.cdiv(piece.numel, block), _as_pairs(arguments)
        again = triton_host.launch(complex_indexed, programs, out.device, pairs, fixed, threads=_COMPLEX_THREADS)
    run = again.run if again.takes_addresses else lambda *arguments: again.run(*_as_pairs(arguments))
    return Repeat(run, encode, again.takes_addresses) if len(pieces) == 1 else None


def _as_pairs(arguments: Sequence[Any]) -> list[Any]:
    return [torch.view_as_real(each) if isinstance(each, torch.Tensor) else each for each in arguments]
