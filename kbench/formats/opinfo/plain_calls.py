"""Cases that call a torch operator at larger shapes. OpInfo's samples are too small to time or to fill two tiles."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from ..._compat.opinfo import is_elementwise, second_parameter_names
from ...model import dtypes, nested
from ...model.call import Call, Tensor
from ...model.layouts import STRIDED_LAYOUTS, Shape, ShapeDoesNotFit, require_rank
from ...model.sweeps import Sweep, sweep

_CHECKED_SHAPES = [(33, 65), (3, 1024), (3, 1025), (2, 4099)]  # at and just past common tile sizes
_HARD_VALUES_SHAPE = (6, 200)  # two rows for each of the three that hard values treat differently, and two tiles of 128
_TIMED_SHAPES = [(1024, 1024)]  # outlasts a launch on a GPU, and is still quick to check on a CPU
_PROBE_VALUE = 50  # out of range as an index into a probe's few elements, so a form that needs indices fails

Make = Callable[[Shape], Tensor]
Form = Callable[[Shape, Make], Call]  # one way to call an operator at a shape, such as f(x, -1) or f(x, y)


def _matmul_form(shape: Shape, make: Make) -> Call:
    require_rank(shape, 2)
    return Call(make(shape), make((*shape[:-2], shape[-1], shape[-2])))


_FORMS_BY_SECOND_PARAMETER: dict[str, Form] = {
    "dim": lambda shape, make: Call(make(shape), -1),
    "normalized_shape": lambda shape, make: Call(make(shape), shape[-1:]),
}
_GENERAL_FORMS: list[Form] = [
    lambda shape, make: Call(make(shape)),
    lambda shape, make: Call(make(shape), make(shape)),
    _matmul_form,
    lambda shape, make: Call(make(shape), make(shape), make(shape)),
]


def plain_sweeps(
    info: Any, reference: Callable[..., Any], support: Mapping[str, Sequence[str]], main: Sequence[str]
) -> Iterator[Sweep]:
    """Yields sweeps that call an operator on tensors of one shape, or nothing if it needs other arguments.

    `support` lists the device types for each dtype. Only the `main` dtypes get gradients, other layouts and a large
    timed shape.
    """
    for dtype, devices in support.items():
        form, rank = _find_form(info.name, reference, dtype)
        if form is None:
            continue
        has_gradients = dtype in main and dtypes.has_gradients(dtype) and info.supports_autograd
        made = partial(_sweep, partial(_call, info, reference, has_gradients), dtype, devices)
        batch = (2,) * (rank - 2)
        checked = [(*batch, *shape) for shape in _CHECKED_SHAPES]
        yield made(shape=checked, any_shape=True)
        if dtype in main:
            yield made(shape=[(*batch, *shape) for shape in _TIMED_SHAPES])
            yield made(shape=checked[:1], layout=STRIDED_LAYOUTS, any_shape=True)
        if dtype in dtypes.FLOATS and not any(each is not None for each in getattr(info, "domain", ())):
            values = ["large", "small", "negative"]
            if is_elementwise(info):
                values.append("special")
            yield replace(made(shape=checked[:1], values=values), timed=False)
            if dtype in main:
                yield replace(made(shape=[(*batch, *_HARD_VALUES_SHAPE)]), timed=False, has_hard_values=True)


def _sweep(call: Callable[..., Call], dtype: str, devices: Sequence[str], shape: list[Shape], **more: Any) -> Sweep:
    made = sweep("plain", call=call, suite=dict.fromkeys(devices, "default"), shape=shape, dtype=[dtype], **more)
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
    """Describes a call of an operator at a shape. Raises ShapeDoesNotFit if it does not take that rank."""
    form, _ = _find_form(info.name, reference, dtype)
    if form is None or not _accepts(
        form, reference, tuple(min(size, 2 + dim) for dim, size in enumerate(shape)), dtype
    ):
        raise ShapeDoesNotFit(shape)
    low, _ = getattr(info, "domain", (None, None))
    inside = "uniform" if low is not None and low < 1 and dtype in dtypes.FLOATS else values
    requires_grad = has_gradients and values == "normal"  # at an infinity, say, a gradient has no one value
    return form(shape, lambda each: Tensor(each, dtype, layout, inside, requires_grad=requires_grad))


@cache
def _find_form(name: str, reference: Callable[..., Any], dtype: str) -> tuple[Form | None, int]:
    """Returns the first form of call that an operator accepts and the rank that it needs, 2 or 3; or (None, 0)."""
    parameters = second_parameter_names(name.rpartition(".")[2])
    needed = [_FORMS_BY_SECOND_PARAMETER[each] for each in parameters if each in _FORMS_BY_SECOND_PARAMETER]
    for shape in ((2, 3), (2, 3, 4)):
        for form in [*needed, *_GENERAL_FORMS]:
            if _accepts(form, reference, shape, dtype):
                return form, len(shape)
    return None, 0


@cache
def _accepts(form: Form, reference: Callable[..., Any], shape: Shape, dtype: str) -> bool:
    """Whether the reference runs on a small call of this form, shape and dtype."""
    try:
        call = form(shape, lambda each: Tensor(each, dtype))
        full = partial(torch.full, fill_value=1 if dtype == "bool" else _PROBE_VALUE, dtype=dtypes.to_torch(dtype))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            args = nested.replace_leaves(call.args, lambda x: full(x.shape) if isinstance(x, Tensor) else x)
            return reference(*args) is not NotImplemented
    except Exception:
        return False
