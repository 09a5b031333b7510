"""Describes a tensor's shape, dtype and strides, and writes the source of a `Tensor(...)` that has the same."""

from typing import NamedTuple

import torch

from ...model import dtypes
from ...model.errors import UsageError
from ...model.layouts import LAYOUTS, Shape, ShapeDoesNotFit
from .names import NotRecordable

_ALIGNMENT_BYTES = 16  # what vector loads need, and what Triton specialises on


class TensorForm(NamedTuple):
    """All that is recorded of a tensor apart from its values."""

    shape: Shape
    dtype: str
    strides: Shape
    offset: int  # in elements, past an aligned address
    requires_grad: bool
    on_cpu: bool


def form_of(tensor: torch.Tensor, device: str) -> TensorForm:
    """Returns the form of a tensor in a call on `device`. Raises NotRecordable if a table cannot make one like it."""
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        raise NotRecordable(f"a table cannot make a tensor of the subclass {type(tensor).__name__}")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise NotRecordable("a table cannot make a sparse or nested tensor")
    try:
        dtype = dtypes.parse(tensor.dtype)
    except UsageError:
        raise NotRecordable(f"a table cannot make a tensor of {tensor.dtype}") from None
    return TensorForm(
        tuple(tensor.shape),
        dtype,
        tensor.stride(),
        int(tensor.storage_offset()) % (_ALIGNMENT_BYTES // tensor.itemsize),
        tensor.requires_grad and torch.is_grad_enabled(),
        tensor.is_cpu and device != "cpu",
    )


def tensor_source(form: TensorForm, values: list[str], has_rows: bool) -> str:
    """Returns the source of a `Tensor(...)` of this form, with a view if no named layout has its strides.

    `values` are the keywords for its contents. `has_rows` means that they constrain the last dimension, such as by
    sorting it, so the view must keep that dimension's rows.
    """
    keywords = list(values)
    if form.requires_grad:
        keywords.append("requires_grad=True")
    if form.on_cpu:
        keywords.append("on_cpu=True")
    if layout := _named_layout(form):
        shape, view = form.shape, ""
        if layout != "contiguous":
            keywords.insert(0, f'"{layout}"')
    else:
        shape, take = _view_of(form, has_rows)
        view = f".view(lambda t: {take})"
    inside = ", ".join([str(shape), f'"{form.dtype}"', *keywords])
    return f"Tensor({inside}){view}"


def _named_layout(form: TensorForm) -> str | None:
    """Returns the name of the layout that has a tensor's strides and offset, or None."""
    for name, place in LAYOUTS.items():
        try:
            if 0 in form.shape or place(form.shape)[:2] == (form.strides, form.offset):
                return name
        except ShapeDoesNotFit:
            continue
    return None


def _view_of(form: TensorForm, has_rows: bool) -> tuple[Shape, str]:
    """Returns the shape of a contiguous tensor `t`, and the source of a view of `t` that has this form."""
    shape, strides = form.shape, form.strides
    order = sorted(range(len(shape)), key=lambda dim: (-strides[dim], shape[dim] == 1))
    stored = tuple(shape[dim] for dim in order)
    is_permuted = not form.offset and LAYOUTS["contiguous"](stored).strides == tuple(strides[dim] for dim in order)
    if is_permuted and (not has_rows or order[-1] == len(shape) - 1):
        moved = [dim for dim, each in enumerate(order) if dim != each]
        back = tuple(map(order.index, range(len(shape))))
        return stored, f"t.transpose{tuple(moved)}" if len(moved) == 2 else f"t.permute{back}"
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    start = f"[{form.offset}:]" if form.offset else ""
    if not has_rows:
        return (form.offset + span,), f"t{start}.as_strided({shape}, {strides})"
    distinct = tuple(size if stride else 1 for size, stride in zip(shape, strides, strict=True))
    packed = LAYOUTS["contiguous"](distinct).strides
    if not form.offset and all(size == 1 or a == b for size, a, b in zip(distinct, strides, packed, strict=True)):
        return distinct, f"t.as_strided({shape}, {strides})"
    # Rows are drawn in a tensor without gaps, so they have to be copied into this one.
    room = f"t.new_zeros({form.offset + span}){start}.as_strided({distinct}, {strides})"
    expand = "" if distinct == shape else f".expand{shape}"
    return distinct, f"{room}.copy_(t){expand}"
