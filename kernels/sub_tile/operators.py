"""`torch.ops.kbench.sub_tile`."""

from functools import partial
from typing import Any

import torch

from .._shared.form import Form
from .._shared.operands import as_scalar, require_tensor
from .._shared.operators import OPERATORS, call, define, define_writing
from ..sub.operators import Subtraction
from . import host

_PARAMETERS = "Tensor src, Scalar scalar, *, SymInt[]? valid=None, str? backend=None"


def sub_tile(src: Any, scalar: Any, valid: host.Extent | None, out: Any, backend: str | None) -> torch.Tensor:
    arguments = require_tensor(src, "src"), as_scalar(scalar, "scalar")
    if out is None:
        return call("sub_tile", "", arguments, None, valid=valid, backend=backend)
    OPERATORS.sub_tile.out(*arguments, valid=valid, backend=backend, out=require_tensor(out, "out"))
    return out  # type: ignore[no-any-return]


def _form(src: torch.Tensor, scalar: Any, **options: Any) -> Form:
    return host.check(src, scalar, **options).form


def _check(src: torch.Tensor, scalar: Any, **options: Any) -> None:
    host.check(src, scalar, **options)


def _differentiate(src: torch.Tensor, scalar: Any, *, valid: Any = None, backend: str | None = None) -> torch.Tensor:
    source, subtract = host.region(src, valid, "src"), partial(sub_tile, valid=None, out=None, backend=backend)
    return Subtraction.record(partial(subtract, source, scalar), source, scalar, 1, subtract)


def _vmap(
    info: Any, dims: Any, src: torch.Tensor, scalar: Any, *, valid: Any = None, backend: str | None = None
) -> tuple[torch.Tensor, int]:
    """Runs a vmap batch as one call, on a tile that stacks the valid regions of all the examples."""
    tiles = src.movedim(dims[0], 0)
    rows, columns = host.region(torch.empty(tiles.shape[1:], device="meta"), valid, "src").shape
    stacked = tiles[:, :rows, :columns].flatten(0, 1)
    return sub_tile(stacked, scalar, None, None, backend).unflatten(0, (info.batch_size, rows)), 0


def _copy_out(src: Any, scalar: Any, *, out: torch.Tensor, valid: Any = None, backend: str | None = None) -> None:
    result = sub_tile(src, scalar, valid, None, backend)
    host.target_of(result, out).copy_(result)


define(f"sub_tile({_PARAMETERS})", host.run, _form, _vmap, _differentiate)
define_writing(f"sub_tile.out({_PARAMETERS}, Tensor(a!) out)", host.run, _check, _copy_out, _copy_out)
