"""The host side of searchsorted: checks a call's arguments, works out its result's form, and launches a backend."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._shared import outputs, plans, scalars
from .._shared.backends import Backends, warmers
from .._shared.fast_path import FastPath
from .._shared.form import Form
from .._shared.operands import FLOATS, INTEGERS, Operand, as_operand, as_tensor, require_device, require_memory
from .._shared.outputs import require_writable
from .._shared.strides import Dims, holds, is_empty, same

_INT32_MAX = 2**31 - 1


class Call(NamedTuple):
    """The checked arguments of searchsorted, and the form of its result."""

    sequence: torch.Tensor
    values: Operand
    sorter: torch.Tensor | None
    goes_right: bool
    form: Form


def check(
    sorted_sequence: object,
    input: object,
    sorter: object = None,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    out: torch.Tensor | None = None,
) -> Call:
    """Returns the checked arguments of searchsorted, or raises what torch would."""
    sequence, values = as_tensor(sorted_sequence, "sorted_sequence"), as_operand(input, "input")
    order = None if sorter is None else as_tensor(sorter, "sorter")
    to_the_right, indices = goes_right(right, side), index_dtype(out_int32)
    shape = tuple(values.shape) if isinstance(values, torch.Tensor) else ()
    _check_tensors(sequence, values, shape, order, out, indices)
    if (dtype := torch.result_type(sequence, values)) not in (*FLOATS, *INTEGERS) and not is_empty(shape):
        raise NotImplementedError(f"searchsorted is not implemented for {dtype}")
    return Call(sequence, values, order, to_the_right, Form.contiguous(shape, indices, sequence.device))


def goes_right(right: bool, side: str | None) -> bool:
    """Whether `right` and `side` ask for the right side of equal keys. Raises if they contradict each other."""
    _require_bool(right, "right")
    if side is None:
        return right
    if not isinstance(side, str):
        raise TypeError(f"side must be a string, not {type(side).__name__}")
    if side not in ("left", "right"):
        raise RuntimeError(f"side can only be 'left' or 'right', but got {side!r}")
    if right and side == "left":
        raise RuntimeError("side and right can't be set to opposites: got side='left' and right=True")
    return side == "right"


def index_dtype(out_int32: bool) -> torch.dtype:
    _require_bool(out_int32, "out_int32")
    return torch.int32 if out_int32 else torch.int64


def _check_tensors(
    sequence: torch.Tensor,
    values: Operand,
    shape: Dims,
    sorter: torch.Tensor | None,
    out: torch.Tensor | None,
    indices: torch.dtype,
) -> None:
    if out is not None:
        require_writable(out, "out")
        if out.dtype is not indices:
            raise RuntimeError(f"out must be {indices} when out_int32 is {indices is torch.int32}, not {out.dtype}")
    require_device(sequence.device, input=values if isinstance(values, torch.Tensor) else None, sorter=sorter, out=out)
    if sequence.dim() == 0:
        raise RuntimeError("sorted_sequence must have at minimum one dimension")
    if sequence.dim() > 1 and (not shape or not same(sequence.shape[:-1], shape[:-1])):
        raise RuntimeError(
            "sorted_sequence must be 1-D, or match input in all but the last dimension; "
            f"got shapes {list(sequence.shape)} and {list(shape)}"
        )
    if indices is torch.int32 and holds(sequence.shape[-1] >= _INT32_MAX):
        raise RuntimeError(f"with out_int32, a sequence must be shorter than {_INT32_MAX}")
    if sorter is not None:
        _check_sorter(sorter, sequence.shape)


def _check_sorter(sorter: torch.Tensor, shape: torch.Size) -> None:
    if not same(sorter.shape, shape):
        raise RuntimeError(f"sorter must have the shape of sorted_sequence, {list(shape)}, not {list(sorter.shape)}")
    if sorter.dtype is not torch.int64:
        raise RuntimeError(f"sorter must be an int64 tensor, not {sorter.dtype}")


def check_range(sorter: torch.Tensor) -> None:
    """Raises if an index of `sorter` is out of range. This waits for the device."""
    lowest, highest = map(torch.Tensor.item, sorter.aminmax()) if sorter.numel() else (0, -1)
    if lowest < 0 or highest >= sorter.shape[-1]:
        raise RuntimeError(f"sorter index out of range: {lowest if lowest < 0 else highest}")


def _require_bool(flag: object, name: str) -> None:
    if not isinstance(flag, bool):
        raise TypeError(f"{name} must be a bool, not {type(flag).__name__}")


# With fewer values, gathering the sequence through the sorter costs more than it saves.
MIN_GATHERED_VALUES_ON_CPU, MIN_GATHERED_VALUES_ON_GPU = 4096, 2**19  # as in fast_path.cpp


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
    """Runs searchsorted below the dispatcher: by the fast path if that takes the call, or else in Python."""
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
    """Checks, plans and launches searchsorted in Python."""
    require_memory(sorted_sequence=sorted_sequence, input=input, sorter=sorter, out=out)
    sequence, values, order, to_the_right, form = check(
        sorted_sequence, input, sorter, out_int32=out_int32, right=right, side=side, out=out
    )
    planner, shape = FAST_PATH.planner(backend, form.device), form.shape
    if order is not None:
        check_range(order)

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
    # An index in scratch memory does not check that the keys are in order.
    return not plans.plan_for(FAST_PATH.planner(None, sequence.device), signature, sizes)[0].scratch


def _sizes(sequence: torch.Tensor, count: int, is_new: bool, right: bool) -> tuple[int, ...]:
    """Returns the sizes of `arguments.Search`, in order, for `count` values in a sequence that is not empty."""
    length = sequence.shape[-1]
    rows = sequence.numel() // length
    return is_new, right, length, count // rows, count, rows, sequence.numel()


def _lay_out(sequence: torch.Tensor, values: Operand, sorter: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
    """Returns the sequence, the values and the sorter as contiguous tensors, the first two in their promoted dtype."""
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
    """Returns a scalar value as a 0-dim tensor of `dtype` on the sequence's device."""
    element: Any = scalars.cast(number, dtype)
    return sequence.new_full((), element % 256 if dtype is torch.uint8 else element, dtype=dtype)


def _is_worth_gathering(sequence: torch.Tensor, values: int) -> bool:
    minimum = MIN_GATHERED_VALUES_ON_CPU if sequence.is_cpu else MIN_GATHERED_VALUES_ON_GPU
    return values >= minimum and values * sequence.shape[-1].bit_length() >= sequence.numel()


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
