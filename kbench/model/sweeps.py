"""Sweeps, and the cases that they expand to."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import dtypes, nested
from .call import Call, Tensor
from .layouts import Shape, as_shape, format_shape
from .text import one_line

SUITES = ("smoke", "default", "full")  # each holds the ones before it
MOST_CASES = 1_000_000  # of one operator

_DEVICE_TYPES = ("cpu", "cuda")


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

    def twin(self) -> "Case | None":
        """Another case of the sweep that differs from this one only in what its tensors hold."""

        def outline(call: Call) -> object:
            return nested.replace_leaves(
                (call.args, call.kwargs),
                lambda each: (each.shape, each.dtype, each.layout, each.on_cpu) if isinstance(each, Tensor) else each,
            )

        kept = {axis: [value] for axis, value in self.point.items() if isinstance(value, tuple) or axis == "dtype"}
        near = replace(self.sweep, axes={**self.sweep.axes, **kept})
        others = (case for case in map(near.case, near.points()) if case.id != self.id)
        return next((case for case in others if outline(case.call) == outline(self.call)), None)


@dataclass(frozen=True)
class Sweep:
    name: str
    call: Callable[..., Call]
    axes: Mapping[str, Sequence[Any]]
    suites: Mapping[str, str]  # for each kind of device that it runs on, the smallest suite that holds it
    raises: type[Exception] | None
    any_shape: bool
    drop_in: bool = False
    timed: bool = True
    filed_under: str = ""  # the dtype of its cases, where it has no such axis and it is not their first tensor's

    @property
    def size(self) -> int:
        return math.prod(map(len, self.axes.values()))

    def points(self) -> Iterator[dict[str, Any]]:
        for values in itertools.product(*self.axes.values()):
            yield dict(zip(self.axes, values, strict=True))

    def case(self, point: Mapping[str, Any]) -> Case:
        call = self.call(**point)
        if not isinstance(call, Call):
            raise TypeError(f"sweep {self.name!r}: call must return a Call, not {type(call).__name__}")
        first = call.tensors[0] if call.tensors else None
        return Case(
            id=one_line("/".join([self.name, *(label(axis, value) for axis, value in point.items())])),
            call=call,
            shape=as_shape(point["shape"]) if "shape" in point else first.shape if first else (),
            dtype=dtypes.parse(point["dtype"])
            if "dtype" in point
            else self.filed_under or (first.dtype if first else ""),
            sweep=self,
            point=point,
        )


def _one_tensor(shape: Shape, dtype: str = "fp32", layout: str = "contiguous", values: str = "normal") -> Call:
    return Call(Tensor(shape, dtype, layout, values))


def sweep(
    name: str,
    *,
    call: Callable[..., Call] = _one_tensor,
    suite: str | Mapping[str, str] = "default",
    raises: type[Exception] | None = None,
    any_shape: bool = False,
    drop_in: bool = False,
    **axes: Sequence[Any],
) -> Sweep:
    """A case for every combination of `axes`, each passed to `call` by name. A tuple in an axis is a shape.

    `suite` may differ by device, as in `{"cuda": "default", "cpu": "full"}`; a device left out never runs it.
    `raises` marks calls that must be refused. `any_shape` lends the sweep to the shapes of `--shape`.
    `drop_in` marks habits of torch that only an operator's own backends must copy; `--impl` is spared them.
    """
    suites = dict.fromkeys(_DEVICE_TYPES, suite) if isinstance(suite, str) else suite
    if not (isinstance(suites, Mapping) and all(each in SUITES for each in suites.values())):
        raise ValueError(f"sweep {name!r}: a suite is one of {', '.join(SUITES)}")
    if strange := [each for each in suites or [None] if each not in _DEVICE_TYPES]:
        named = "no device" if strange[0] is None else f"the device {strange[0]!r}"
        raise ValueError(f"sweep {name!r}: its suite names {named}, so it would not run; the devices are cpu and cuda")
    if call is _one_tensor and not {"shape"} <= set(axes) <= {"shape", "dtype", "layout", "values"}:
        raise TypeError(f"sweep {name!r}: without call=, the axes are shape and any of dtype, layout and values")
    listed = {axis: _choices(axis, given) for axis, given in axes.items()}
    for axis, choices in listed.items():
        if not choices:
            raise ValueError(f"sweep {name!r}: the axis {axis} is empty, so it has no case")
        if len(choices) > MOST_CASES:
            raise ValueError(f"sweep {name!r}: the axis {axis} is past the limit of {MOST_CASES:,} cases")
    return Sweep(name, call, listed, suites, raises, any_shape, drop_in)


def _choices(axis: str, given: Any) -> list[Any]:
    """One value may stand for a list of one."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    is_one_shape = axis == "shape" and isinstance(given, tuple) and all(isinstance(size, int) for size in given)
    if is_one_shape:
        return [given]
    return list(itertools.islice(sorted(given, key=str) if isinstance(given, set) else given, MOST_CASES + 1))


def label(axis: str, value: Any) -> str:
    """A part of a case's id: the same in every process, and free of what `-k` would split at."""
    if axis == "shape":
        return format_shape(as_shape(value))
    if axis == "dtype":
        return dtypes.parse(value)
    if isinstance(value, tuple | list):
        return f"{axis}={format_shape(tuple(value))}".replace(" ", "").replace(",", "x")
    text = re.sub(r"[,\s]+", "_", re.sub(r" at 0x[0-9a-f]+", "", str(getattr(value, "__name__", value))))
    return text if axis in ("layout", "values") else f"{axis}={text}".replace("e+", "e")
