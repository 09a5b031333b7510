"""An operator, and the table that declares it."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from . import dtypes
from .axes import MAX_CASES, parse_choice
from .call import INCOMING
from .errors import UsageError, unknown
from .layouts import Shape, ShapeDoesNotFit, as_shape
from .parameters import is_module, parameters_of
from .sweeps import Case, Sweep, TableError

PRECISIONS = ("exact", "fp32", "tf32", "fp16", "bf16", *dtypes.FP8)

# One for every output, or a dict by the name or position of an output, or by the name of an input for its gradient.
Precision = str | Mapping[Any, str] | None

Axes = Sequence[tuple[str, tuple[str, ...]]]  # what --set gives: the name of each axis, and its choices as text


@dataclass(frozen=True)
class PerCase:
    """A reference or a kernel that is built anew for each case, such as a model whose sizes depend on the case.

    `make(case, device, seed)` may raise Skipped. A case's reference is made before its kernel. If `make` may
    return the same object twice, `make_new` takes the same arguments and never does.
    """

    make: Callable[[Case, Any, int], Callable[..., Any]]
    make_new: Callable[[Case, Any, int], Callable[..., Any]] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("it must be made for a case first")


class Prepared(ABC):
    """A kernel that needs untimed set-up before each call."""

    @abstractmethod
    def prepare(self) -> None:
        """Does the set-up for one more call. A call that was not prepared does its own."""


def made_for(function: Callable[..., Any], case: Case, device: Any, seed: int) -> Callable[..., Any]:
    """Returns the function to call for a case: `function` itself, or what a `PerCase` builds."""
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
    control: Callable[..., Any] | None = None  # the torch baseline to time, if not the reference
    bytes_moved: Callable[..., int] | None = None  # for a call that need not touch all of its tensors
    broadcasts: bool = False  # operands of different shapes count as the layout "broadcast"
    impls: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    flops: Callable[..., int] | None = None
    precision: Precision = None  # "exact", or a format narrower than the result's that a kernel may round to
    name: str | None = None  # by default the variable's name in lower case, or the file's name for `OP`
    may_overwrite: bool | Collection[str] = False  # all inputs, or names of the reference's parameters and "grad"
    judge: Callable[..., object] | None = None  # judge(got, expected, *args, **kwargs) raises AssertionError
    skip_stress: Collection[str] = ()  # the names of the rules that `--stress` leaves out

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
        names = [*self.impls, self.name] if self.name else self.impls
        for name in names:
            if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name)):
                raise ValueError(f"a name is made of letters, digits, '_', '.' and '-', unlike {name!r}")
        if "torch" in self.impls:
            raise ValueError('the name "torch" is taken by the reference')
        if isinstance(self.precision, Mapping):
            object.__setattr__(self, "precision", {key: _precision_name(x) for key, x in self.precision.items()})
        elif self.precision is not None:
            object.__setattr__(self, "precision", _precision_name(self.precision))
        if not isinstance(self.may_overwrite, bool):
            object.__setattr__(self, "may_overwrite", _overwritable_names(self.may_overwrite, self.reference))
        if isinstance(self.skip_stress, str) or not isinstance(self.skip_stress, Collection):
            raise TypeError('skip_stress takes a list of names, as in skip_stress=["nans"]')
        if not isinstance(self.sweeps, Iterable):
            raise TypeError("sweeps must be a list of sweep(...)")
        object.__setattr__(self, "sweeps", list(self.sweeps))
        if not all(isinstance(each, Sweep) for each in self.sweeps):
            raise TypeError("sweeps must be a list of sweep(...)")
        _require_few_enough(self.sweeps)

    @property
    def timed_reference(self) -> Callable[..., Any]:
        """The torch code that a kernel is timed against."""
        return self.control or self.reference

    def cases(self, extra_shapes: Sequence[Shape] = (), axes: Axes = ()) -> dict[str, Case]:
        """Returns the table's cases by id, then those that `extra_shapes` add. A backward follows its forward."""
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
        """Raises TableError if only tensors that cannot have a gradient ask for one.

        With a module as the reference, integer indices may ask on behalf of its parameters, as for an embedding.
        """
        asking = [each.dtype for each in case.call.tensors if each.requires_grad]
        if asking and not any(map(dtypes.has_gradients, asking)) and not is_module(self.reference):
            raise TableError(case.sweep, f"a tensor of {asking[0]} cannot have requires_grad")


def _precision_name(given: object) -> str:
    """Returns one of `PRECISIONS`, given that or another spelling of its dtype."""
    with suppress(UsageError):
        given = dtypes.parse(given)
    if given not in PRECISIONS:
        raise unknown("precision", str(given), PRECISIONS)
    return str(given)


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
    if (size := sum(each.size for each in sweeps)) > MAX_CASES:
        largest = max(sweeps, key=lambda each: each.size).name
        raise ValueError(f"it has {size:,} cases, and the limit is {MAX_CASES:,}; the largest sweep is {largest!r}")


def _with_axes(sweep: Sweep, axes: Axes) -> Sweep:
    known = sweep.settable
    own = {axis: [parse_choice(axis, x, known[axis]) for x in texts] for axis, texts in axes if axis in known}
    return replace(sweep, axes={**sweep.axes, **own}) if own else sweep


def _at_shapes(sweeps: Sequence[Sweep], shapes: Sequence[Shape]) -> Iterator[Case]:
    """Yields the cases that --shape adds: each shape in every sweep that is marked `any_shape`.

    If no sweep is marked, a shape goes to the sweeps that list a shape of the same rank.
    """
    marked = any(each.any_shape for each in sweeps)
    for shape, each in itertools.product(shapes, sweeps):
        ranks = {len(as_shape(listed)) for listed in each.axes.get("shape", ())}
        is_a_length = len(shape) == 1 and all(isinstance(listed, int) for listed in each.axes.get("shape", [()]))
        if not (each.any_shape or (not marked and len(shape) in ranks)):
            continue
        for point in each.points():
            try:
                yield each.case({**point, "shape": shape[0] if is_a_length else shape})
            except ShapeDoesNotFit:
                break


@dataclass(frozen=True)
class Table(ABC):
    """A handle to an operator's declaration. Unlike an `Op` it can be pickled, and only a worker loads it."""

    op: str

    is_users: ClassVar[bool] = False  # a user wrote it, so an error in it is reported as bad input
    can_take_judge: ClassVar[bool] = True

    @property
    def file(self) -> Path | None:
        return None

    @property
    def why_empty(self) -> str:
        """The explanation to print if the table has no case."""
        return ""

    @abstractmethod
    def load(self) -> Op: ...

    def cases(self, extra_shapes: Sequence[Shape] = ()) -> dict[str, Case]:
        return self.load().cases(extra_shapes)


class Variation(NamedTuple):
    """The options that add cases which a table does not list, such as --shape, --set and --stress."""

    shapes: tuple[Shape, ...] = ()
    axes: Axes = ()
    stress: bool = False
    near: str = ""  # the id of a case whose neighbours are wanted, to test a hint
