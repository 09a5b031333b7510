"""Notices where a test compares two float tensors, and keeps both with a way to make that comparison again.

A helper such as `assert_close` is known by its name and wrapped. `torch.equal` and `torch.allclose` are operators, and
so is the subtraction in a line such as `assert (a - b).abs().max() < 1e-3`.
"""

import inspect
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pytest
import torch

from .._compat.dispatch import hide_from_dynamo
from ..calls.dispatch import is_plain, name_of
from ..graph.tape import Kept, Tape
from ..loading import tracebacks
from ..model import nested
from ..model.outcome import Location

Criterion = Callable[[torch.Tensor, torch.Tensor], bool]  # whether the test's own comparison passes two tensors

_HELPER = re.compile(r"(?!test|pytest)\w*?(assert|close|check|compare|verify|equal|err|diff)\w*", re.IGNORECASE)
_OF_LIBRARIES = [(torch, "isclose"), (torch.Tensor, "isclose"), (torch.testing, "assert_close")]
_OF_LIBRARIES += [(np, "allclose"), (np.testing, "assert_allclose")]
_MEASURES_A_DIFFERENCE = re.compile(r"assert|diff|err", re.IGNORECASE)
_UPPER_BOUND = re.compile(r"^(?!assert (not|[\d.]))[^>]*(<|assertLess)[^>]*$")
_MAX_LINES_TO_ASSERT = 5  # from a line that measures a difference, to the one that limits it
_REJECTIONS = (Exception, pytest.fail.Exception)  # a helper may raise any of these for tensors that differ


class Comparison(NamedTuple):
    """Two tensors that a test has compared."""

    sides: tuple[Kept, Kept] | None  # None if the tape had stopped
    location: Location | None
    criterion: Criterion | None  # None if the test only measured a difference, and applies its own limit
    has_passed: bool = True


class Comparisons:
    """Collects the comparisons of one test."""

    def __init__(self, tape: Tape) -> None:
        self.found: list[Comparison] = []
        self._tape, self._is_in_helper = tape, False

    @contextmanager
    def collecting(self, owners: Sequence[object]) -> Iterator[None]:
        """Collects inside the block. Helpers are looked for in these modules and classes, and in their imports."""
        imported = (x for owner in owners for x in vars(owner).values() if isinstance(x, ModuleType))
        places = list(_OF_LIBRARIES)
        for owner in dict.fromkeys([*owners, *filter(_may_hold_helpers, imported)]):
            functions = (name for name, x in vars(owner).items() if isinstance(x, FunctionType | BuiltinFunctionType))
            places += [(owner, name) for name in functions if _HELPER.fullmatch(name)]
        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(self._tape, "on_call", self._note_operator))
            for owner, name in places:
                wrapper = self._wrapped(getattr(owner, name), is_own=(owner, name) not in _OF_LIBRARIES)
                stack.enter_context(mock.patch.object(owner, name, wrapper))
            yield

    def _wrapped(self, helper: Callable[..., Any], is_own: bool) -> Callable[..., Any]:
        @wraps(helper)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            is_outermost = not (self._is_in_helper or torch.compiler.is_compiling())
            calls = self._tape.attempt(lambda: self._pairs(helper, args, kwargs)) if is_outermost else None
            if not calls:
                return helper(*args, **kwargs)
            location = _location(sys._getframe(1))
            kept = [Comparison(self._keep(*pair), location, criterion) for pair, criterion in calls]
            # A project's helper for tuples may not take single tensors, so the comparisons inside it come first.
            self._is_in_helper = not (is_own and any(isinstance(each, tuple | list | dict) for each in args[:2]))
            known = len(self.found)
            try:
                answer = helper(*args, **kwargs)
            except _REJECTIONS:
                self.found += [each._replace(has_passed=False) for each in kept]
                raise
            finally:
                self._is_in_helper = False
            if len(self.found) == known:
                self._note_answer(kept, answer)
            return answer

        hide_from_dynamo(wrapper)
        return wrapper

    def _pairs(
        self, helper: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[tuple[Sequence[torch.Tensor], Criterion]]:
        """Returns the float tensors that a helper's call compares: those of its first two arguments that hold any."""
        given: dict[Any, list[Any]] = {key: nested.leaves(each) for key, each in (*enumerate(args), *kwargs.items())}
        keys = [key for key, leaves in given.items() if any(isinstance(x, torch.Tensor | np.ndarray) for x in leaves)][
            :2
        ]
        if len(keys) < 2 or len(given[keys[0]]) != len(given[keys[1]]):
            return []
        is_sure = re.search("assert|close|equal", helper.__name__, re.IGNORECASE)
        found: list[tuple[Sequence[torch.Tensor], Criterion]] = []
        for leaves in zip(*map(given.__getitem__, keys), strict=True):
            pair = [x for x in map(_tensor_behind, leaves) if x is not None]
            # `check_kernel(x, y)` takes two inputs, and compares something else inside.
            if _are_comparable(pair) and (is_sure or len(set(map(self._tape.writes_behind, pair))) == 2):
                as_arrays = [isinstance(each, np.ndarray) for each in leaves]
                found.append((pair, _criterion(helper, args, kwargs, keys, as_arrays)))
        return found

    def _note_answer(self, kept: list[Comparison], answer: object) -> None:
        """Keeps comparisons by what their helper returned: nothing, a truth, a mask, or the size of a difference."""
        if (has_passed := _has_passed(answer)) is None:
            self.found += [x._replace(criterion=None) for x in kept if _limits_from_above(x.location)]
        else:
            self.found += [each._replace(has_passed=has_passed) for each in kept]

    def _note_operator(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], made: Any) -> None:
        name = name_of(operator)
        if name not in ("equal", "allclose", "sub") or self._is_in_helper or not _are_comparable(args[:2]):
            return
        if name == "sub" and (made is args[0] or len(set(map(self._tape.writes_behind, args[:2]))) == 1):
            return
        location = _location(sys._getframe(1))
        if not (location and "test" in location.file.lower()):  # the library's own code is no test
            return
        if name != "sub":
            criterion = _criterion(operator, args, kwargs, (0, 1), (False, False))
            self.found.append(Comparison(self._keep(*args[:2]), location, criterion, bool(made)))
        elif _MEASURES_A_DIFFERENCE.search(location.source) and _limits_from_above(location):
            self.found.append(Comparison(self._keep(*args[:2]), location, None))

    def _keep(self, left: torch.Tensor, right: torch.Tensor) -> tuple[Kept, Kept] | None:
        first, second = self._tape.keep(left), self._tape.keep(right)
        return (first, second) if first and second else None


def _criterion(
    helper: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    keys: Sequence[int | str],
    as_arrays: Sequence[bool],
) -> Criterion:
    """Returns a helper's call as a function of the two arguments at `keys`. It does not keep those alive."""
    others = {key: None if key in keys else each for key, each in (*enumerate(args), *kwargs.items())}
    return partial(_passes, helper, others, dict(zip(keys, as_arrays, strict=True)))


def _passes(
    helper: Callable[..., Any], others: dict[Any, Any], as_arrays: dict[Any, bool], *sides: torch.Tensor
) -> bool:
    pair = {
        key: x.numpy().copy() if is_array else x.clone()
        for (key, is_array), x in zip(as_arrays.items(), sides, strict=True)
    }
    given = others | pair
    args = [each for key, each in given.items() if isinstance(key, int)]
    try:
        return bool(_has_passed(helper(*args, **{key: x for key, x in given.items() if isinstance(key, str)})))
    except _REJECTIONS:
        return False


def _has_passed(answer: object) -> bool | None:
    """Whether a helper's answer is a pass: nothing, True, or a mask that is all true. None if it is a number."""
    if answer is None or isinstance(answer, bool | np.bool_):
        return answer is None or bool(answer)
    if isinstance(answer, torch.Tensor) and answer.dtype is torch.bool:
        return bool(answer.numel() and answer.all())
    return None


def _tensor_behind(leaf: object) -> torch.Tensor | None:
    """Returns a tensor itself, the tensor whose `.numpy()` an array is, or a copy of any other float array."""
    if not isinstance(leaf, np.ndarray):
        return leaf if isinstance(leaf, torch.Tensor) else None
    if isinstance(leaf.base, torch.Tensor) and leaf.base.shape == leaf.shape:
        return leaf.base
    return torch.from_numpy(leaf.copy()) if leaf.dtype in (np.float16, np.float32, np.float64) else None


def _are_comparable(pair: Sequence[object]) -> bool:
    tensors = [x for x in pair if isinstance(x, torch.Tensor) and is_plain(x) and x.is_floating_point() and x.numel()]
    return len(tensors) == 2 and tensors[0].shape == tensors[1].shape


def _may_hold_helpers(module: ModuleType) -> bool:
    """Whether a module is a project's own, or is one for tests such as `triton.testing`."""
    file = inspect.getattr_static(module, "__file__", None)
    is_known = re.match(r"(torch|numpy|unittest|kbench)\b|_?pytest", module.__name__)
    return bool(file) and not is_known and ("test" in module.__name__ or not tracebacks.is_library(file))


def _limits_from_above(location: Location | None) -> bool:
    """Whether the difference that a line measures must be small, by that line or by the next assertion."""
    if not location:
        return False
    lines = (linecache.getline(location.file, location.line + each).strip() for each in range(_MAX_LINES_TO_ASSERT))
    deciding = next((x.partition(" # ")[0] for x in lines if re.search(r"^(self\.)?assert|[<>]", x)), "")
    return bool(_UPPER_BOUND.match(deciding))


def _location(frame: FrameType) -> Location | None:
    """Returns the innermost line of the user's code in a stack."""
    return tracebacks.locate_in(traceback.extract_stack(frame, limit=16))
