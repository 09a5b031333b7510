"""The words that a case table is written in: the names of `__all__` are public. Nothing here needs torch."""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from . import dtypes, nested
from .dtypes import FLOATS, INTEGERS
from .errors import unknown
from .layouts import LAYOUTS, Placement, Shape, ShapeDoesNotFit, as_shape, format_shape, parse_layout, require_rank
from .text import one_line

__all__ = ["FLOATS", "INTEGERS", "Call", "Inexact", "Op", "Tensor", "require_rank", "sweep"]

SUITES = ("smoke", "default", "full")  # each holds the ones before it
VALUES = (
    *("normal", "large", "small", "negative", "uniform", "log-normal"),
    *("duplicates", "range", "special", "subnormal"),
)
PRECISIONS = ("exact", "fp32", "tf32", "fp16", "bf16")


@dataclass(frozen=True)
class Given:
    """Elements that the harness already has. `take(seed, draw)` returns them as a torch tensor."""

    take: Callable[[int, int], Any]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor to be made. Named twice in a call, it is the same tensor both times.

    `values` names one of VALUES, or gives the elements themselves.
    `arrange` takes the tensor so made and returns what it should hold instead, such as its values sorted.
    `on_cpu` keeps it there when the case runs on a GPU.
    """

    shape: Shape
    dtype: str
    layout: str = "contiguous"
    values: str | Sequence[Any] | Given = "normal"
    arrange: Callable[[Any], Any] | None = None
    on_cpu: bool = False
    placement: Placement = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.values, str) and self.values not in VALUES:
            raise unknown("kind of values", self.values, VALUES)
        object.__setattr__(self, "shape", as_shape(self.shape))
        object.__setattr__(self, "dtype", dtypes.parse(self.dtype))
        object.__setattr__(self, "layout", parse_layout(self.layout))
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
    """The arguments of one call: `Tensor`s, their views and plain values, alone or in lists, tuples and dicts."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs
        given = [each for _, each in nested.leaves((args, kwargs))]
        if any(hasattr(each, "data_ptr") for each in given):
            raise TypeError("a Call takes Tensor(shape, dtype), not a torch tensor: kbench makes the data itself")
        named = (each.base if isinstance(each, View) else each for each in given)
        self.tensors: list[Tensor] = list(dict.fromkeys(each for each in named if isinstance(each, Tensor)))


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
    suites = dict.fromkeys(("cpu", "cuda"), suite) if isinstance(suite, str) else suite
    if not set(suites.values()) <= set(SUITES):
        raise ValueError(f"sweep {name!r}: a suite is one of {', '.join(SUITES)}")
    if call is _one_tensor and not {"shape"} <= set(axes) <= {"shape", "dtype", "layout", "values"}:
        raise TypeError(f"sweep {name!r}: without call=, the axes are shape and any of dtype, layout and values")
    listed = {axis: _choices(axis, given) for axis, given in axes.items()}
    return Sweep(name, call, listed, suites, raises, any_shape, drop_in)


def _choices(axis: str, given: Any) -> list[Any]:
    """One value may stand for a list of one."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return [given]
    is_one_shape = axis == "shape" and isinstance(given, tuple) and all(isinstance(size, int) for size in given)
    return [given] if is_one_shape else sorted(given, key=str) if isinstance(given, set) else list(given)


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


@dataclass(frozen=True)
class Inexact:
    """How to judge the calls that have more than one right answer. Both take the call's arguments."""

    working_dtype: Callable[..., Any]  # the torch dtype that may be rounded to; None if the answer is unique
    intermediates: Callable[..., Iterable[Any]]  # given float64 tensors: each value that may be rounded once


@dataclass(frozen=True)
class Op:
    """An operator. Every function here takes the reference's arguments; `kernel` also takes `backend=`.

    Its implementations are plain functions by name in `impls`, or one `kernel` with several `backends`.
    """

    reference: Callable[..., Any]
    kernel: Callable[..., Any] | None = None
    backends: Sequence[str] = ()
    sweeps: Sequence[Sweep] = ()
    prepare: Callable[[str], object] | None = None  # builds a backend
    inexact: Inexact | None = None
    control: Callable[..., Any] | None = None  # the torch code to time, where the reference is no fair match
    bytes_moved: Callable[..., int] | None = None  # where a call need not touch all of its tensors
    broadcasts: bool = False  # operands of different shapes count as the layout "broadcast"
    impls: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    flops: Callable[..., int] | None = None
    precision: str | None = None  # "exact", or a format narrower than the result's that a kernel may round to
    name: str | None = None  # else the file's, for the variable OP, or the variable's in lower case
    impl_inexact: Inexact | None = None  # replaces `inexact` for every implementation but `kernel`

    def __post_init__(self) -> None:
        if not isinstance(self.impls, Mapping):
            raise TypeError('impls maps names to functions, as in impls={"mine": my_kernel}')
        for what, function in {"reference": self.reference, **self.impls}.items():
            if not callable(function):
                raise TypeError(f"{what} must be a function, not {type(function).__name__}")
        for name in [*self.impls, *filter(None, [self.name])]:
            if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name)):
                raise ValueError(f"a name is made of letters, digits, '_', '.' and '-', unlike {name!r}")
        if "torch" in self.impls:
            raise ValueError('the name "torch" is taken by the reference')
        if self.precision not in (None, *PRECISIONS):
            raise unknown("precision", str(self.precision), PRECISIONS)
        if not isinstance(self.sweeps, Iterable):
            raise TypeError("sweeps must be a list of sweep(...)")
        object.__setattr__(self, "sweeps", list(self.sweeps))
        if not all(isinstance(each, Sweep) for each in self.sweeps):
            raise TypeError("sweeps must be a list of sweep(...)")

    @property
    def is_exact(self) -> bool:
        """Whether floats are bit-equal wherever `inexact` does not say otherwise."""
        return self.precision == "exact" or (self.precision is None and bool(self.kernel or self.inexact))

    def cases(self, extra_shapes: Sequence[Shape] = ()) -> dict[str, Case]:
        """The table's cases by id, then those that only `extra_shapes` bring."""
        found: dict[str, Case] = {}
        for each in self.sweeps:
            for case in map(each.case, each.points()):
                if found.setdefault(case.id, case) is not case:
                    raise ValueError(f"two cases have the id {case.id}")
        # A table that marks no sweep lends each to shapes of a rank that it lists.
        marked = any(each.any_shape for each in self.sweeps)
        for shape, each in itertools.product(extra_shapes, self.sweeps):
            ranks = {len(as_shape(listed)) for listed in each.axes.get("shape", ())}
            for point in each.points() if each.any_shape or (not marked and len(shape) in ranks) else ():
                try:
                    case = each.case({**point, "shape": shape})
                except ShapeDoesNotFit:
                    break
                found.setdefault(case.id, case)
        return {name: replace(case, broadcasts=self.broadcasts) for name, case in found.items()}
