"""The arguments of one call, described without being made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from . import dtypes, nested
from .errors import unknown
from .layouts import LAYOUTS, Placement, Shape, as_shape, parse_layout

VALUES = (
    *("normal", "large", "small", "negative", "uniform", "log-normal"),
    *("duplicates", "range", "special", "subnormal"),
)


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
        given = nested.leaves((args, kwargs))
        if any(hasattr(each, "data_ptr") for each in given):
            raise TypeError("a Call takes Tensor(shape, dtype), not a torch tensor: kbench makes the data itself")
        named = (each.base if isinstance(each, View) else each for each in given)
        self.tensors: list[Tensor] = list(dict.fromkeys(each for each in named if isinstance(each, Tensor)))
