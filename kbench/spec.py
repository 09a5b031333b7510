"""The words that a case table is written in. Nothing here holds data or needs torch."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from . import dtypes
from .dtypes import FLOATS, INTEGERS
from .layouts import LAYOUTS, Placement, Shape, ShapeDoesNotFit, format_shape, require_rank

__all__ = ["FLOATS", "INTEGERS", "Call", "Case", "Inexact", "Op", "Tensor", "require_rank", "sweep"]

SUITES = ("smoke", "default", "full")  # each holds the ones before it


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor to be made. Named twice in a call, it is the same tensor both times.

    `values` names a kind of random data from inputs/values.py, or gives the elements themselves.
    `arrange` takes the tensor so made and returns what it should hold instead, such as its values sorted.
    `on_cpu` keeps it there when the case runs on a GPU.
    """

    shape: Shape
    dtype: str
    layout: str = "contiguous"
    values: str | Sequence[Any] = "normal"
    arrange: Callable[[Any], Any] | None = None
    on_cpu: bool = False
    placement: Placement = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtypes.parse(self.dtype))
        object.__setattr__(self, "placement", LAYOUTS[self.layout](self.shape))

    def view(self, take: Callable[[Any], Any]) -> "View":
        """An argument made from this tensor, such as `x.view(lambda t: t[1:])`."""
        return View(self, take)

    @property
    def buffer_bytes(self) -> int:
        return self.placement.buffer_elements * dtypes.itemsize(self.dtype)


@dataclass(frozen=True, eq=False)
class View:
    base: Tensor
    take: Callable[[Any], Any]


class Call:
    """The arguments of one call: `Tensor`s, their views, and plain values."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    @property
    def tensors(self) -> list[Tensor]:
        named = [each.base if isinstance(each, View) else each for each in (*self.args, *self.kwargs.values())]
        return list(dict.fromkeys(each for each in named if isinstance(each, Tensor)))


@dataclass(frozen=True)
class Case:
    id: str
    call: Call
    shape: Shape
    dtype: str
    sweep: "Sweep"
    point: Mapping[str, Any]
    broadcasts: bool = False

    @property
    def raises(self) -> type[Exception] | None:
        return self.sweep.raises

    @property
    def layouts(self) -> tuple[str, ...]:
        names = [tensor.layout for tensor in self.call.tensors if tensor.layout != "contiguous"]
        shapes = {each.shape for each in self.call.args if isinstance(each, Tensor) and each.shape}
        if self.broadcasts and len(shapes) > 1 and not self.raises:
            names.append("broadcast")
        return tuple(dict.fromkeys(names)) or ("contiguous",)

    @property
    def layout(self) -> str:
        return "+".join(self.layouts)

    @property
    def elements(self) -> int:
        return max(map(math.prod, [self.shape, *(tensor.shape for tensor in self.call.tensors)]))

    def in_suite(self, suite: str, device_type: str) -> bool:
        return self.sweep.suites.get(device_type) in SUITES[: SUITES.index(suite) + 1]

    def miniature(self) -> "Case | None":
        """The same call with at most two elements along each dimension, if the case has a shape to cut."""
        shapes = {axis: value for axis, value in self.point.items() if isinstance(value, tuple)}
        cut = {axis: tuple(min(size, 2) for size in shape) for axis, shape in shapes.items()}
        return self.sweep.case({**self.point, **cut}) if cut else None


@dataclass(frozen=True)
class Sweep:
    name: str
    call: Callable[..., Call]
    axes: Mapping[str, Sequence[Any]]
    suites: Mapping[str, str]  # for each kind of device that it runs on, the smallest suite that holds it
    raises: type[Exception] | None
    any_shape: bool

    def points(self) -> Iterator[dict[str, Any]]:
        for values in itertools.product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))

    def case(self, point: Mapping[str, Any]) -> Case:
        call = self.call(**point)
        first = call.tensors[0] if call.tensors else None
        return Case(
            id="/".join([self.name, *(_label(axis, value) for axis, value in point.items())]),
            call=call,
            shape=point.get("shape", first.shape if first else ()),
            dtype=dtypes.parse(point["dtype"]) if "dtype" in point else first.dtype if first else "",
            sweep=self,
            point=point,
        )


def sweep(
    name: str,
    *,
    call: Callable[..., Call],
    suite: str | Mapping[str, str] = "default",
    raises: type[Exception] | None = None,
    any_shape: bool = False,
    **axes: Sequence[Any],
) -> Sweep:
    """A case for every combination of `axes`, each passed to `call` by name. A tuple in an axis is a shape.

    `suite` may differ by device, as in `{"cuda": "default", "cpu": "full"}`; a device left out never runs it.
    `raises` marks calls that must be refused. `any_shape` lends the sweep to the shapes of `--shape`.
    """
    suites = dict.fromkeys(("cpu", "cuda"), suite) if isinstance(suite, str) else suite
    if not set(suites.values()) <= set(SUITES):
        raise ValueError(f"sweep {name!r}: a suite is one of {', '.join(SUITES)}")
    return Sweep(name, call, axes, suites, raises, any_shape)


def _label(axis: str, value: Any) -> str:
    if axis == "shape":
        return format_shape(value)
    if axis == "dtype":
        return dtypes.parse(value)
    if isinstance(value, tuple):
        return f"{axis}={format_shape(value)}"
    return str(value) if axis in ("layout", "values") else f"{axis}={value}".replace("e+", "e")


@dataclass(frozen=True)
class Inexact:
    """How to judge the calls that have more than one right answer. Both take the call's arguments."""

    working_dtype: Callable[..., Any]  # the torch dtype that may be rounded to; None if the answer is unique
    intermediates: Callable[..., Iterable[Any]]  # given float64 tensors: each value that may be rounded once


@dataclass(frozen=True)
class Op:
    """An operator. `kernel`, `control` and `bytes_moved` take the reference's arguments; `kernel` also `backend=`."""

    reference: Callable[..., Any]
    kernel: Callable[..., Any]
    backends: Sequence[str]
    sweeps: Sequence[Sweep]
    prepare: Callable[[str], object] | None = None  # builds a backend
    inexact: Inexact | None = None
    control: Callable[..., Any] | None = None  # the torch code to time, where the reference is no fair match
    bytes_moved: Callable[..., int] | None = None  # where a call need not touch all of its tensors
    broadcasts: bool = False  # operands of different shapes count as the layout "broadcast"

    def cases(self, extra_shapes: Sequence[Shape] = ()) -> dict[str, Case]:
        """The table's cases by id, then those that only `extra_shapes` bring."""
        found: dict[str, Case] = {}
        for each in self.sweeps:
            for case in map(each.case, each.points()):
                if found.setdefault(case.id, case) is not case:
                    raise ValueError(f"two cases have the id {case.id}")
        for shape, each in itertools.product(extra_shapes, self.sweeps):
            for point in each.points() if each.any_shape else ():
                try:
                    case = each.case({**point, "shape": shape})
                except ShapeDoesNotFit:
                    break
                found.setdefault(case.id, case)
        return {name: replace(case, broadcasts=self.broadcasts) for name, case in found.items()}
