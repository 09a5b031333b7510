"""Where values belong in sorted sequences."""

import torch
from torch.autograd.graph import increment_version

from .._shared import outputs, scalars
from .._shared.backends import Backends
from .._shared.operands import FLOATS, INTEGERS, Operand, as_operand, as_tensor
from . import rules


def searchsorted(
    sorted_sequence: torch.Tensor,
    input: torch.Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    """`torch.searchsorted`. As in torch, checking the range of `sorter` waits for the device."""
    sequence, values = as_tensor(sorted_sequence, "sorted_sequence"), as_operand(input, "input")
    order = None if sorter is None else as_tensor(sorter, "sorter")
    to_the_right = rules.goes_right(right, side)
    shape = values.shape if isinstance(values, torch.Tensor) else torch.Size()
    index_dtype = rules.index_dtype(out_int32)
    rules.check(sequence, values, shape, order, out, index_dtype)
    module = BACKENDS.choose(backend, sequence.device)

    read = _lay_out(sequence, values, order) if shape.numel() else ()
    direct = out is not None and out.shape == shape and _takes_result_directly(out, read)
    result = out if out is not None and direct else torch.empty(shape, dtype=index_dtype, device=sequence.device)
    if read and sequence.shape[-1]:
        module.search(result, *read, to_the_right, not direct)
    else:
        result.zero_()

    if out is None:
        return result
    if direct:
        increment_version(out)
        return out
    if out.shape != shape:  # only now, as `out` may be one of the inputs
        outputs.resize(out, shape, result.stride())
    return out.copy_(result)


def _lay_out(sequence: torch.Tensor, values: Operand, sorter: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    """The sequence, the values and the sorter: contiguous, and the first two in their common dtype."""
    dtype = torch.result_type(sequence, values)
    if dtype not in FLOATS and dtype not in INTEGERS:
        raise NotImplementedError(f"searchsorted is not implemented for {dtype}")
    if not isinstance(values, torch.Tensor):
        number = scalars.cast(values, dtype)
        values = sequence.new_full((), number % 256 if dtype is torch.uint8 else number, dtype=dtype)
    if sorter is not None and values.numel() * sequence.shape[-1].bit_length() >= sequence.numel():
        sequence, sorter = sequence.to(dtype).gather(-1, sorter), None  # cheaper than two loads in every probe
    return (
        sequence.to(dtype).contiguous(),
        values.to(dtype).contiguous(),
        sorter if sorter is None else sorter.contiguous(),
    )


def _takes_result_directly(out: torch.Tensor, read: tuple[torch.Tensor | None, ...]) -> bool:
    overlaps = any(each is not None and outputs.spans_meet(out, each) for each in read)
    return out.is_contiguous() and not out.is_neg() and not overlaps


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    zeros = torch.zeros(2, 16, dtype=dtype, device=device)
    for right in (False, True):
        searchsorted(zeros, zeros, right=right)


BACKENDS = Backends(__name__, ["triton", "cpu", "interpret"], _warm)
