"""Calls of a torch operator at any shape. OpInfo's samples are tiny: they reach no second block, and time nothing."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from ...model import dtypes, nested
from ...model.call import Call, Tensor
from ...model.layouts import STRIDED_LAYOUTS, Shape, ShapeDoesNotFit, require_rank
from ...model.sweeps import Sweep, sweep

_CHECKED = [(33, 65), (3, 1024), (3, 1025), (2, 4099)]  # each side of a usual block
_TWO_BLOCKS = (6, 200)
_TIMED = [(1024, 1024)]
_ELEMENTWISE = ("UnaryUfuncInfo", "BinaryUfuncInfo")

Make = Callable[[Shape], Tensor]
Form = Callable[[Shape, Make], Call]


def _product(shape: Shape, make: Make) -> Call:
    require_rank(shape, 2)
    return Call(make(shape), make((*shape[:-2], shape[-1], shape[-2])))


_BY_SECOND_PARAMETER: dict[str, Form] = {
    "dim": lambda shape, make: Call(make(shape), -1),
    "normalized_shape": lambda shape, make: Call(make(shape), shape[-1:]),
}
_GENERAL: list[Form] = [
    lambda shape, make: Call(make(shape)),
    lambda shape, make: Call(make(shape), make(shape)),
    _product,
    lambda shape, make: Call(make(shape), make(shape), make(shape)),
]


def plain_sweeps(
    info: Any, reference: Callable[..., Any], support: Mapping[str, Sequence[str]], main: Sequence[str]
) -> Iterator[Sweep]:
    """None, if the operator needs more than tensors of one shape and the last dimension."""
    for dtype, kinds in support.items():
        form, rank = _find_form(info.name, reference, dtype)
        if form is None:
            continue
        has_gradients = dtype in main and dtypes.has_gradients(dtype) and info.supports_autograd
        made = partial(_sweep, partial(_call, info, reference, has_gradients), dtype, kinds)
        batch = (2,) * (rank - 2)
        checked = [(*batch, *shape) for shape in _CHECKED]
        yield made(shape=checked, any_shape=True)
        if dtype in main:
            yield made(shape=[(*batch, *shape) for shape in _TIMED])
            yield made(shape=checked[:1], layout=STRIDED_LAYOUTS, any_shape=True)
        if dtype in dtypes.FLOATS and not any(each is not None for each in getattr(info, "domain", ())):
            special = ["special"] * (type(info).__name__ in _ELEMENTWISE)
            yield replace(made(shape=checked[:1], values=["large", "small", "negative", *special]), timed=False)
            if dtype in main:
                yield replace(made(shape=[(*batch, *_TWO_BLOCKS)]), timed=False, has_hard_values=True)


def _sweep(call: Callable[..., Call], dtype: str, kinds: Sequence[str], shape: list[Shape], **more: Any) -> Sweep:
    made = sweep("plain", call=call, suite=dict.fromkeys(kinds, "default"), shape=shape, dtype=[dtype], **more)
    return replace(made, optional_backward=True)


def _call(
    info: Any,
    reference: Callable[..., Any],
    has_gradients: bool,
    shape: Shape,
    dtype: str,
    layout: str = "contiguous",
    values: str = "normal",
) -> Call:
    form, _ = _find_form(info.name, reference, dtype)
    if form is None or not _works(form, reference, tuple(min(size, 2 + dim) for dim, size in enumerate(shape)), dtype):
        raise ShapeDoesNotFit(shape)
    low, _ = getattr(info, "domain", (None, None))
    inside = "uniform" if low is not None and low < 1 and dtype in dtypes.FLOATS else values
    requires_grad = has_gradients and values == "normal"  # at an infinity, say, a gradient has no one value
    return form(shape, lambda each: Tensor(each, dtype, layout, inside, requires_grad=requires_grad))


@cache
def _find_form(name: str, reference: Callable[..., Any], dtype: str) -> tuple[Form | None, int]:
    """With the least rank from 2 up that it takes."""
    packet = getattr(torch.ops.aten, name.rpartition(".")[2], None)
    schemas = [getattr(packet, each)._schema for each in packet.overloads()] if packet else []
    seconds = [each.arguments[1] for each in schemas if len(each.arguments) > 1 and not each.arguments[1].is_out]
    needed = [_BY_SECOND_PARAMETER[each.name] for each in seconds if each.name in _BY_SECOND_PARAMETER]
    for shape in ((2, 3), (2, 3, 4)):
        for form in [*needed, *_GENERAL]:
            if _works(form, reference, shape, dtype):
                return form, len(shape)
    return None, 0


@cache
def _works(form: Form, reference: Callable[..., Any], shape: Shape, dtype: str) -> bool:
    try:
        call = form(shape, lambda each: Tensor(each, dtype))
        # Too large for an index, so that a form with a tensor of indices in it is not taken for plain.
        full = partial(torch.full, fill_value=1 if dtype == "bool" else 50, dtype=dtypes.to_torch(dtype))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            args = nested.replace_leaves(call.args, lambda x: full(x.shape) if isinstance(x, Tensor) else x)
            return reference(*args) is not NotImplemented
    except Exception:
        return False
