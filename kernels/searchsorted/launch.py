"""From a call of searchsorted on real memory to a backend's launch."""

from pathlib import Path
from typing import Any

import torch

from .._shared import outputs, plans, scalars
from .._shared.backends import Backends, warmers
from .._shared.fast_path import FastPath
from .._shared.operands import Operand, require_memory
from . import rules

# Values. For fewer, a pass over the sorter costs more than it saves, and on a GPU so does its launch.
GATHERED_FROM, GATHERED_ON_GPU_FROM = 4096, 2**19  # as in fast_path.cpp


def run(
    sorted_sequence: torch.Tensor,
    input: Operand,
    sorter: torch.Tensor | None = None,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    arguments = (sorted_sequence, input, sorter, out, right, out_int32, side)
    result = FAST_PATH.call(*arguments, backend, True)
    return search(*arguments, backend) if result is None else result


def search(
    sorted_sequence: torch.Tensor,
    input: Operand,
    sorter: torch.Tensor | None,
    out: torch.Tensor | None,
    right: bool,
    out_int32: bool,
    side: str | None,
    backend: str | None,
) -> torch.Tensor:
    require_memory(sorted_sequence=sorted_sequence, input=input, sorter=sorter, out=out)
    sequence, values, order, to_the_right, form = rules.check(
        sorted_sequence, input, sorter, out_int32=out_int32, right=right, side=side, out=out
    )
    planner, shape = FAST_PATH.planner(backend, form.device), form.shape
    if order is not None:
        rules.check_range(order)

    read = _lay_out(sequence, values, order) if 0 not in shape else ()
    is_direct = out is not None and out.shape == shape and _takes_result_directly(out, read)
    result = out if out is not None and is_direct else form.empty()
    if read and sequence.shape[-1]:
        sizes = _sizes(sequence, result.numel(), is_new=not is_direct, right=to_the_right)
        plans.run(planner, (result, *read), torch.result_type(sequence, values), sizes)
    else:
        result.zero_()
    if out is None or is_direct:
        return result
    if out.shape != shape:  # only now, as `out` may be one of the inputs
        outputs.resize(out, shape, result.stride())
    return out.copy_(result)


def probes_as_torch(sequence: torch.Tensor, values: Operand) -> bool:
    """Whether the default backend gives torch's results, and not just crossings, for an unsorted sequence."""
    if not (isinstance(values, torch.Tensor) and values.numel() and sequence.numel()):
        return True
    sizes = _sizes(sequence, values.numel(), is_new=True, right=False)
    signature = plans.Signature((None,) * 4, torch.result_type(sequence, values), sequence.device)
    # An index in scratch memory is built from a sample of the keys, so it cannot see whether they are all in order.
    return not plans.plan_for(FAST_PATH.planner(None, sequence.device), signature, sizes)[0].scratch


def _sizes(sequence: torch.Tensor, count: int, is_new: bool, right: bool) -> tuple[int, ...]:
    """Returns the sizes of `arguments.Search`, in order, for `count` values in a sequence that is not empty."""
    length = sequence.shape[-1]
    rows = sequence.numel() // length
    return is_new, right, length, count // rows, count, rows, sequence.numel()


def _lay_out(sequence: torch.Tensor, values: Operand, sorter: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    """The sequence, the values and the sorter: contiguous, and the first two in their common dtype."""
    dtype = torch.result_type(sequence, values)
    if not isinstance(values, torch.Tensor):
        values = as_values(values, dtype, sequence)
    if sorter is not None and _is_worth_gathering(sequence, values.numel()):
        sequence, sorter = sequence.to(dtype).gather(-1, sorter), None  # cheaper than two loads in every probe
    return (
        sequence.to(dtype).contiguous(),
        values.to(dtype).contiguous(),
        sorter if sorter is None else sorter.contiguous(),
    )


def as_values(number: scalars.Number, dtype: torch.dtype, sequence: torch.Tensor) -> torch.Tensor:
    element: Any = scalars.cast(number, dtype)
    return sequence.new_full((), element % 256 if dtype is torch.uint8 else element, dtype=dtype)


def _is_worth_gathering(sequence: torch.Tensor, values: int) -> bool:
    least = GATHERED_FROM if sequence.is_cpu else GATHERED_ON_GPU_FROM
    return values >= least and values * sequence.shape[-1].bit_length() >= sequence.numel()


def _takes_result_directly(out: torch.Tensor, read: tuple[torch.Tensor | None, ...]) -> bool:
    overlaps = any(each is not None and outputs.spans_meet(out, each) for each in read)
    return out.is_contiguous() and not out.is_neg() and not overlaps


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    zeros = torch.zeros(2, 16, dtype=dtype, device=device)
    for right in (False, True):
        run(zeros, zeros, right=right)
    if device.type == "cuda":
        run(zeros[0], zeros.new_zeros(2**21))  # enough for buckets


BACKENDS = Backends(__package__, ["cuda", "triton", "cpu", "interpret"])
FAST_PATH = FastPath(Path(__file__).parent, BACKENDS)
warmers.append(_warm)
