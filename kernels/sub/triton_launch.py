"""The `triton` and `interpret` backends: launches a loop, in pieces if need be."""

from functools import partial
from typing import Any

import torch

from .._shared import triton_host
from .._shared.elementwise_shortcut import Repeat
from .._shared.loop import Loop
from .._shared.operands import Operand
from .._shared.scalars import Number
from .._shared.triton_host import VECTOR_BYTES, hide_number
from .triton_choice import Memory, choose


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
