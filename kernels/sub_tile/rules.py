"""The calls that sub_tile takes, and the form of its result."""

import math
from collections.abc import Sequence
from operator import index
from typing import Any, NamedTuple

import torch

from .._shared import scalars
from .._shared.form import Form, elementwise_form
from .._shared.operands import as_scalar, as_tensor, require_device
from .._shared.outputs import require_writable
from .._shared.strides import holds, same

Extent = tuple[int, int]

_SIZES = (int, torch.SymInt)


class Call(NamedTuple):
    """The valid regions, and the scalar in their dtype."""

    source: torch.Tensor
    target: torch.Tensor | None
    number: scalars.Number
    form: Form


def check(src: object, scalar: object, *, valid: Sequence[int] | None = None, out: torch.Tensor | None = None) -> Call:
    tile = as_tensor(src, "src")
    if tile.dtype is torch.bool:
        raise RuntimeError("sub_tile does not take a bool tensor")
    number, source = as_element(tile.dtype, scalar), region(tile, valid, "src")
    if out is None:
        return Call(source, None, number, Form.contiguous(tuple(source.shape), tile.dtype, tile.device))
    require_writable(out, "out")
    target = target_of(source, out)
    return Call(source, target, number, elementwise_form((source, number), target, tile.dtype))


def target_of(source: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    require_device(source.device, out=out)
    if out.dtype is not source.dtype:
        raise RuntimeError(f"out must have the dtype of src, {source.dtype}, not {out.dtype}")
    return region(out, source.shape, "out")


def read_valid(valid: Any) -> Extent:
    try:
        rows, columns = valid
        return rows if type(rows) in _SIZES else index(rows), columns if type(columns) in _SIZES else index(columns)
    except (TypeError, ValueError):
        raise TypeError(f"valid must be two integers, (rows, columns), not {valid!r}") from None


def region(tile: torch.Tensor, valid: Sequence[int] | None, name: str) -> torch.Tensor:
    if tile.dim() != 2:
        raise RuntimeError(f"{name} must be 2-D, but has shape {list(tile.shape)}")
    if valid is None:
        return tile
    rows, columns = read_valid(valid)
    if holds(rows < 0) or holds(columns < 0) or holds(rows > tile.shape[0]) or holds(columns > tile.shape[1]):
        raise RuntimeError(f"the valid region {[rows, columns]} does not fit in {name}, of shape {list(tile.shape)}")
    is_whole = type(rows) is type(columns) is int and same(tile.shape, (rows, columns))  # a graph serves both cases
    return tile if is_whole else tile.narrow(0, 0, rows).narrow(1, 0, columns)


def as_element(dtype: torch.dtype, given: object) -> scalars.Number:
    """As in C: a float on its way to an integer loses its fraction."""
    scalar = scalars.as_real(as_scalar(given, "scalar"), "scalar")
    if not dtype.is_floating_point and not math.isfinite(scalar):
        raise RuntimeError(f"scalar={scalar} cannot be converted to {dtype}")
    return scalars.cast(scalar, dtype)
