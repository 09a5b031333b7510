"""The host side of sub_tile: checks a call's arguments, works out its result's form, and launches a backend."""

import math
from collections.abc import Sequence
from operator import index
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._shared import scalars
from .._shared.backends import warmers
from .._shared.elementwise import prepare
from .._shared.fast_path import FastPath
from .._shared.form import Form, elementwise_form
from .._shared.operands import as_scalar, as_tensor, require_device, require_memory
from .._shared.outputs import require_writable, write_through_copy
from .._shared.strides import holds, same
from ..sub.host import BACKENDS, warmed_sides

Extent = tuple[int, int]

_SIZES = (int, torch.SymInt)


class Call(NamedTuple):
    """The checked arguments of sub_tile: the valid regions of `src` and `out`, and the scalar cast to their dtype."""

    source: torch.Tensor
    target: torch.Tensor | None
    number: scalars.Number
    form: Form


def check(src: object, scalar: object, *, valid: Sequence[int] | None = None, out: torch.Tensor | None = None) -> Call:
    """Returns the checked arguments of sub_tile, or raises if the call is invalid."""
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
    """Returns the region of `out` that is written, or raises if `out` does not suit the source region."""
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
    """Returns the valid region of a 2-D tile as a view, or raises if it does not fit."""
    if tile.dim() != 2:
        raise RuntimeError(f"{name} must be 2-D, but has shape {list(tile.shape)}")
    if valid is None:
        return tile
    rows, columns = read_valid(valid)
    if holds(rows < 0) or holds(columns < 0) or holds(rows > tile.shape[0]) or holds(columns > tile.shape[1]):
        raise RuntimeError(f"the valid region {[rows, columns]} does not fit in {name}, of shape {list(tile.shape)}")
    # Symbolic sizes are always narrowed, so that one traced graph serves whole and partial regions.
    is_whole = type(rows) is type(columns) is int and same(tile.shape, (rows, columns))
    return tile if is_whole else tile.narrow(0, 0, rows).narrow(1, 0, columns)


def as_element(dtype: torch.dtype, given: object) -> scalars.Number:
    """Casts the scalar to the tile's dtype. As in C, a float that becomes an integer is truncated."""
    scalar = scalars.as_real(as_scalar(given, "scalar"), "scalar")
    if not dtype.is_floating_point and not math.isfinite(scalar):
        raise RuntimeError(f"scalar={scalar} cannot be converted to {dtype}")
    return scalars.cast(scalar, dtype)


def run(src: Any, scalar: Any, *, valid: Any = None, out: Any = None, backend: str | None = None) -> torch.Tensor:
    """Runs sub_tile below the dispatcher: by the fast path if that takes the call, or else in Python."""
    result = FAST_PATH.call(src, scalar, valid, out, backend, True)
    return subtract(src, scalar, valid, out, backend) if result is None else result


def subtract(src: torch.Tensor, scalar: Any, valid: Any, out: torch.Tensor | None, backend: str | None) -> torch.Tensor:
    """Checks, plans and launches sub_tile in Python."""
    require_memory(src=src, out=out)
    source, target, number, form = check(src, scalar, valid=valid, out=out)
    if out is not None and target is not None and out.is_neg():
        write_through_copy(target, lambda plain: subtract(source, scalar, None, plain, backend))
        return out
    planner, call = FAST_PATH.planner(backend, form.device), prepare(form, (source, number), target)
    call.launch(planner, scalars.cast(-1, form.dtype), form.dtype)
    return call.result if out is None else out


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    for side in warmed_sides(device):
        run(torch.zeros(side, side + 16, dtype=dtype, device=device), 1, valid=(side, side))


FAST_PATH = FastPath(Path(__file__).parent, BACKENDS)
warmers.append(_warm)
