"""A scalar subtracted from the valid region of a tile, as the PTO instruction TSUBS does. Runs sub's kernels."""

import math
import operator
from collections.abc import Sequence
from functools import partial

import torch

from .._shared import scalars
from .._shared.elementwise import bind_output, plan_call
from .._shared.elementwise_shortcut import make_shortcut
from .._shared.operands import Operand, as_scalar, as_tensor, require_device
from .._shared.outputs import require_writable, write_negated
from .._shared.shortcuts import Shortcuts
from ..sub import BACKENDS

__all__ = ["BACKENDS", "sub_tile"]

_SHORTCUTS = Shortcuts()


def sub_tile(
    src: torch.Tensor,
    scalar: float,
    *,
    valid: Sequence[int] | None = None,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    """`out[:r, :c] = src[:r, :c] - scalar` for `valid=(r, c)`, by default all of `src`.

    The scalar is first cast to the element type. Returns all of `out`, or without it a new r by c tensor.
    """
    extent = None if valid is None else _read_valid(valid)
    for shortcut in _SHORTCUTS.find(src, (backend, extent)):
        if (result := shortcut(src, scalar, out, 1)) is not None:
            return result

    source = as_tensor(src, "src")
    if source.dtype is torch.bool:
        raise RuntimeError("sub_tile does not take a bool tensor")
    _require_matrix(source, "src")
    rows, columns = extent or source.shape
    dtype, number = source.dtype, _cast(source.dtype, scalar)
    region = _region(source, rows, columns, "src")

    if out is None:
        result = target = torch.empty(rows, columns, dtype=dtype, device=source.device)
    else:
        require_writable(out, "out")
        require_device(source.device, out=out)
        _require_matrix(out, "out")
        if out.dtype is not dtype:
            raise RuntimeError(f"out must have the dtype of src, {dtype}, not {out.dtype}")
        result, target = out, _region(out, rows, columns, "out")
        if out.is_neg():
            write_negated(target, lambda plain: sub_tile(region, scalar, out=plain, backend=backend))
            return out

    inputs: Sequence[Operand] = (region, number)
    plan = plan_call(inputs, target, dtype)
    module, loop = BACKENDS.choose(backend, plan.device), plan.loop
    if out is not None:
        _, inputs, loop = bind_output(plan, inputs, target, dtype)
    if not (rows and columns):
        return result
    minus_one = scalars.cast(-1, dtype)
    repeat = module.add_scaled(target, *inputs, minus_one, dtype, loop, out is None)
    if repeat and inputs[0] is region and not isinstance(scalar, torch.Tensor):
        # A region starts where its tile does, so the backend may be given the whole tiles.
        make = partial(make_shortcut, (src, scalar, out, 1), result, repeat, partial(_cast, dtype), lambda _: minus_one)
        _SHORTCUTS.keep((backend, extent), (src, out), make)
    return result


def _require_matrix(tensor: torch.Tensor, name: str) -> None:
    if tensor.dim() != 2:
        raise RuntimeError(f"{name} must be 2-D, but has shape {list(tensor.shape)}")


def _read_valid(valid: Sequence[int]) -> tuple[int, int]:
    try:
        rows, columns = map(operator.index, valid)
    except (TypeError, ValueError):
        raise TypeError(f"valid must be two integers, (rows, columns), not {valid!r}") from None
    return rows, columns


def _region(tile: torch.Tensor, rows: int, columns: int, name: str) -> torch.Tensor:
    if not (0 <= rows <= tile.shape[0] and 0 <= columns <= tile.shape[1]):
        raise RuntimeError(f"the valid region {[rows, columns]} does not fit in {name}, of shape {list(tile.shape)}")
    return tile if tile.shape == (rows, columns) else tile[:rows, :columns]


def _cast(dtype: torch.dtype, given: object) -> scalars.Number:
    """As in C: a float on its way to an integer loses its fraction."""
    scalar = as_scalar(given, "scalar")
    if not dtype.is_floating_point and not math.isfinite(scalar):
        raise RuntimeError(f"scalar={scalar} cannot be converted to {dtype}")
    return scalars.cast(scalar, dtype)
