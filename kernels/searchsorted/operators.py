"""`torch.ops.kbench.searchsorted`, for a tensor of values or for one number."""

from typing import Any

import torch

from .._shared.form import Form
from .._shared.operands import require_tensor
from .._shared.operators import batch_first, call, define, define_writing, like_one_example, out_overload
from .._shared.scalars import as_real
from . import host

_OTHERS = "Tensor? sorter=None, *, bool out_int32=False, bool right=False, str? side=None, str? backend=None"


def searchsorted(
    sorted_sequence: Any,
    input: Any,
    sorter: Any,
    out: Any = None,
    right: bool = False,
    out_int32: bool = False,
    side: str | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    is_tensor = isinstance(input, torch.Tensor)
    arguments = (
        require_tensor(sorted_sequence, "sorted_sequence"),
        input if is_tensor else as_real(input, "input", "a tensor or a number"),
        None if sorter is None else require_tensor(sorter, "sorter"),
    )
    flags = {"out_int32": host.index_dtype(out_int32) is torch.int32, "right": host.goes_right(right, side)}
    return call("searchsorted", "" if is_tensor else "Scalar", arguments, out, **flags, backend=backend)


def _form(*arguments: Any, **options: Any) -> Form:
    return host.check(*arguments, **options).form


def _vmap(
    info: Any, dims: Any, sequence: torch.Tensor, values: Any, sorter: Any = None, **options: Any
) -> tuple[torch.Tensor, int]:
    sequence_dim, values_dim, sorter_dim = (*dims, None)[:3]
    example = like_one_example(sequence, sequence_dim)
    dtype = torch.result_type(example, like_one_example(values, values_dim))
    if example.dim() == 0:
        raise RuntimeError("sorted_sequence must have at least one dimension")
    if not isinstance(values, torch.Tensor):
        values = host.as_values(values, dtype, sequence)
    sought = batch_first(values.to(dtype), values_dim, info.batch_size)
    if example.dim() == 1 and sequence_dim is None and sorter_dim is None:
        return searchsorted(sequence, sought, sorter, **options), 0

    rows = sought.unsqueeze(1).flatten(1) if example.dim() == 1 else sought
    orders = None if sorter is None else batch_first(sorter, sorter_dim, info.batch_size)
    found = searchsorted(batch_first(sequence, sequence_dim, info.batch_size), rows, orders, **options)
    return found.view(sought.shape), 0


def _register() -> None:
    for kind, overload in (("Tensor", ""), ("Scalar", "Scalar")):
        parameters = f"Tensor sorted_sequence, {kind} input, {_OTHERS}"
        define(f"searchsorted{overload and f'.{overload}'}({parameters})", host.run, _form, _vmap)
        define_writing(f"searchsorted.{out_overload(overload)}({parameters}, Tensor(a!) out)", host.run, _form)


_register()
