"""An operator, and the table that declares it."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from . import dtypes
from .axes import MOST_CASES, parse_choice
from .call import INCOMING
from .errors import unknown
from .layouts import Shape, ShapeDoesNotFit, as_shape
from .parameters import is_module, parameters_of
from .sweeps import Case, Sweep, TableError

PRECISIONS = ("exact", "fp32", "tf32", "fp16", "bf16")

Axes = Sequence[tuple[str, tuple[str, ...]]]  # of --set: each name, and its choices as text


@dataclass(frozen=True)
class Inexact:
    """How to judge the calls that have more than one right answer. Both take the call's arguments."""

    working_dtype: Callable[..., Any]  # the torch dtype that may be rounded to; None if the answer is unique
    intermediates: Callable[..., Iterable[Any]]  # given float64 tensors: each value that may be rounded once


@dataclass(frozen=True)
class PerCase:
    """A reference or a kernel that is made for each case, as a model is whose sizes the case gives.

    `make(case, device, seed)` may raise Skipped. A case's reference is made before its kernel.
    """

    make: Callable[[Case, Any, int], Callable[..., Any]]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("it must be made for a case first")


class Prepared(ABC):
    """A kernel that has work to do before each call which is not its own, and so must not be timed."""

    @abstractmethod
    def prepare(self) -> None:
        """Does that work for the next call. A call that was not prepared does it itself."""


def made_for(function: Callable[..., Any], case: Case, device: Any, seed: int) -> Callable[..., Any]:
    return function.make(case, device, seed) if isinstance(function, PerCase) else function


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
    may_overwrite: bool | Collection[str] = False  # all inputs, or names of the reference's parameters and "grad"
    judge: Callable[..., object] | None = None  # judge(got, expected, *args, **kwargs) raises AssertionError

    def __post_init__(self) -> None:
        if not isinstance(self.impls, Mapping):
            raise TypeError('impls maps names to functions, as in impls={"mine": my_kernel}')
        optional = {name: getattr(self, name) for name in ("judge", "control", "flops", "bytes_moved")}
        given = {name: each for name, each in optional.items() if each is not None}
        for what, function in [("reference", self.reference), *given.items(), *self.impls.items()]:
            if not callable(function):
                raise TypeError(f"{what} must be a function, not {type(function).__name__}")
            if isinstance(function, type) and hasattr(function, "register_buffer"):
                raise TypeError(f"{what} is a class; give a module that is made, as in {function.__name__}(...)")
        for name in [*self.impls, *filter(None, [self.name])]:
            if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name)):
                raise ValueError(f"a name is made of letters, digits, '_', '.' and '-', unlike {name!r}")
        if "torch" in self.impls:
            raise ValueError('the name "torch" is taken by the reference')
        if self.precision not in (None, *PRECISIONS):
            raise unknown("precision", str(self.precision), PRECISIONS)
        if not isinstance(self.may_overwrite, bool):
            object.__setattr__(self, "may_overwrite", _overwritable_names(self.may_overwrite, self.reference))
        if not isinstance(self.sweeps, Iterable):
            raise TypeError("sweeps must be a list of sweep(...)")
        object.__setattr__(self, "sweeps", list(self.sweeps))
        if not all(isinstance(each, Sweep) for each in self.sweeps):
            raise TypeError("sweeps must be a list of sweep(...)")
        _require_few_enough(self.sweeps)

    @property
    def is_exact(self) -> bool:
        """Whether floats are bit-equal wherever `inexact` does not say otherwise."""
        return self.precision == "exact" or (self.precision is None and bool(self.kernel or self.inexact))

    @property
    def timed_reference(self) -> Callable[..., Any]:
        """The torch code that a kernel is timed against."""
        return self.control or self.reference

    def cases(self, extra_shapes: Sequence[Shape] = (), axes: Axes = ()) -> dict[str, Case]:
        """The table's cases by id, then those that only `extra_shapes` bring. A backward follows its forward."""
        return {each.id: each for case in self.listed(extra_shapes, axes) for each in case.directions()}

    def listed(self, extra_shapes: Sequence[Shape] = (), axes: Axes = ()) -> list[Case]:
        """Returns the table's cases, not yet split into forward and backward.

        `axes` replace those of every sweep that has them.
        """
        sweeps = [_with_axes(each, axes) for each in self.sweeps]
        _require_few_enough(sweeps)
        found: dict[str, Case] = {}
        for each in sweeps:
            for case in each.cases():
                if found.setdefault(case.id, case) is not case and not axes:  # which may make two sweeps alike
                    raise TableError(each, f"two cases have the id {case.id}")
                self._require_gradients_possible(case)
        for case in _at_shapes(sweeps, extra_shapes):
            found.setdefault(case.id, case)
        return [replace(case, broadcasts=self.broadcasts) for case in found.values()]

    def _require_gradients_possible(self, case: Case) -> None:
        """Indices may ask for them on behalf of a module, as for an embedding."""
        asking = [each.dtype for each in case.call.tensors if each.requires_grad]
        if asking and not any(map(dtypes.has_gradients, asking)) and not is_module(self.reference):
            raise TableError(case.sweep, f"a tensor of {asking[0]} cannot have requires_grad")


def _overwritable_names(given: object, reference: Callable[..., Any]) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(each, str) for each in names):
        raise TypeError(f'may_overwrite takes True, or names of the reference\'s parameters and "{INCOMING}"')
    parameters = parameters_of(reference)
    known = [*(x.name for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)), INCOMING]
    for name in names:
        if name not in known and not any(each.kind is each.VAR_KEYWORD for each in parameters):
            raise unknown("name in may_overwrite", str(name), known)
    return tuple(map(str, names))


def _require_few_enough(sweeps: Sequence[Sweep]) -> None:
    if (size := sum(each.size for each in sweeps)) > MOST_CASES:
        largest = max(sweeps, key=lambda each: each.size).name
        raise ValueError(f"it has {size:,} cases, and the limit is {MOST_CASES:,}; the largest sweep is {largest!r}")


def _with_axes(sweep: Sweep, axes: Axes) -> Sweep:
    known = sweep.settable
    own = {axis: [parse_choice(axis, x, known[axis]) for x in texts] for axis, texts in axes if axis in known}
    return replace(sweep, axes={**sweep.axes, **own}) if own else sweep


def _at_shapes(sweeps: Sequence[Sweep], shapes: Sequence[Shape]) -> Iterator[Case]:
    """A table that marks no sweep lends each to shapes of a rank that it lists."""
    marked = any(each.any_shape for each in sweeps)
    for shape, each in itertools.product(shapes, sweeps):
        ranks = {len(as_shape(listed)) for listed in each.axes.get("shape", ())}
        is_a_length = len(shape) == 1 and all(isinstance(listed, int) for listed in each.axes.get("shape", [()]))
        for point in each.points() if each.any_shape or (not marked and len(shape) in ranks) else ():
            try:
                yield each.case({**point, "shape": shape[0] if is_a_length else shape})
            except ShapeDoesNotFit:
                break


@dataclass(frozen=True)
class Table(ABC):
    """Where an operator is declared. Unlike an `Op` it can pass between processes, and only a worker loads it."""

    op: str

    is_users: ClassVar[bool] = False  # so a mistake in it is theirs to hear of
    can_take_judge: ClassVar[bool] = True

    @property
    def file(self) -> Path | None:
        return None

    @property
    def why_empty(self) -> str:
        """What to say if it has no case."""
        return ""

    @abstractmethod
    def load(self) -> Op: ...

    def cases(self, extra_shapes: Sequence[Shape] = ()) -> dict[str, Case]:
        return self.load().cases(extra_shapes)


class Variation(NamedTuple):
    """What brings cases that a table does not list."""

    shapes: tuple[Shape, ...] = ()
    axes: Axes = ()
    stress: bool = False
    near: str = ""  # the id of a case whose neighbours are wanted, to test a hint
