"""The calls that torch.searchsorted refuses."""

from collections.abc import Callable

import torch

from .._shared.operands import Operand, require_device
from .._shared.outputs import require_writable

_INT32_MAX = 2**31 - 1

Screen = Callable[[torch.Tensor], bool]  # a backend's quick test for an index that is out of range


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


def check(
    sequence: torch.Tensor,
    values: Operand,
    shape: torch.Size,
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
    if sequence.dim() > 1 and (not shape or sequence.shape[:-1] != shape[:-1]):
        raise RuntimeError(
            "sorted_sequence must be 1-D, or match input in all but the last dimension; "
            f"got shapes {list(sequence.shape)} and {list(shape)}"
        )
    if indices is torch.int32 and sequence.shape[-1] >= _INT32_MAX:
        raise RuntimeError(f"with out_int32, a sequence must be shorter than {_INT32_MAX}")
    if sorter is not None:
        _check_sorter(sorter, sequence.shape)


def _check_sorter(sorter: torch.Tensor, shape: torch.Size) -> None:
    if sorter.shape != shape:
        raise RuntimeError(f"sorter must have the shape of sorted_sequence, {list(shape)}, not {list(sorter.shape)}")
    if sorter.dtype is not torch.int64:
        raise RuntimeError(f"sorter must be an int64 tensor, not {sorter.dtype}")


def check_range(sorter: torch.Tensor, screen: Screen | None) -> None:
    if not sorter.numel() or (screen and not screen(sorter)):
        return
    lowest, highest = map(torch.Tensor.item, sorter.aminmax())
    if lowest < 0 or highest >= sorter.shape[-1]:
        raise RuntimeError(f"sorter index out of range: {lowest if lowest < 0 else highest}")


def _require_bool(flag: object, name: str) -> None:
    if not isinstance(flag, bool):
        raise TypeError(f"{name} must be a bool, not {type(flag).__name__}")
