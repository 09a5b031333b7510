"""An operator, and the table that declares it."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from .errors import unknown
from .layouts import Shape, ShapeDoesNotFit, as_shape
from .sweeps import MOST_CASES, Case, Sweep

PRECISIONS = ("exact", "fp32", "tf32", "fp16", "bf16")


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
        if (size := sum(each.size for each in self.sweeps)) > MOST_CASES:
            largest = max(self.sweeps, key=lambda each: each.size).name
            raise ValueError(
                f"it has {size:,} cases, and the limit is {MOST_CASES:,}; the largest sweep is {largest!r}"
            )

    @property
    def is_exact(self) -> bool:
        """Whether floats are bit-equal wherever `inexact` does not say otherwise."""
        return self.precision == "exact" or (self.precision is None and bool(self.kernel or self.inexact))

    @property
    def timed_reference(self) -> Callable[..., Any]:
        """The torch code that a kernel is timed against."""
        return self.control or self.reference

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


@dataclass(frozen=True)
class Table(ABC):
    """Where an operator is declared. Unlike an `Op` it can pass between processes, and only a worker loads it."""

    op: str

    @property
    def file(self) -> Path | None:
        return None

    @abstractmethod
    def load(self) -> Op: ...

    def cases(self, extra_shapes: Sequence[Shape] = ()) -> dict[str, Case]:
        return self.load().cases(extra_shapes)
