"""The calls that searchsorted takes, and the form of its result."""

from typing import NamedTuple

import torch

from .._shared.form import Form
from .._shared.operands import FLOATS, INTEGERS, Operand, as_operand, as_tensor, require_device
from .._shared.outputs import require_writable
from .._shared.strides import Dims, holds, is_empty, same

_INT32_MAX = 2**31 - 1


class Call(NamedTuple):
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
    sequence, values = as_tensor(sorted_sequence, "sorted_sequence"), as_operand(input, "input")
    order = None if sorter is None else as_tensor(sorter, "sorter")
    to_the_right, indices = goes_right(right, side), index_dtype(out_int32)
    shape = tuple(values.shape) if isinstance(values, torch.Tensor) else ()
    _check_tensors(sequence, values, shape, order, out, indices)
    if (dtype := torch.result_type(sequence, values)) not in (*FLOATS, *INTEGERS) and not is_empty(shape):
        raise NotImplementedError(f"searchsorted is not implemented for {dtype}")
    return Call(sequence, values, order, to_the_right, Form.contiguous(shape, indices, sequence.device))


def goes_right(right: bool, side: str | None) -> bool:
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
        raise RuntimeError("sorted_sequence must have at least one dimension")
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
    lowest, highest = map(torch.Tensor.item, sorter.aminmax()) if sorter.numel() else (0, -1)
    if lowest < 0 or highest >= sorter.shape[-1]:
        raise RuntimeError(f"sorter index out of range: {lowest if lowest < 0 else highest}")


def _require_bool(flag: object, name: str) -> None:
    if not isinstance(flag, bool):
        raise TypeError(f"{name} must be a bool, not {type(flag).__name__}")
