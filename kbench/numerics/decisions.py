"""Where a reference decides something by a float: it rounds to a step, compares, or picks the largest.

A rounding error in that float can change the outcome by far more than a rounding. Each such operator has a number,
by which it is known again in another run.
"""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from .._compat.dispatch import is_mutable, result_count
from ..calls.dispatch import OperatorHook, holds_floats, is_plain, name_of, tensors_in
from ..calls.inputs import Arguments, is_inexact
from ..calls.outputs import Outputs
from ..model import nested
from . import elements
from .derived import RoundingModel
from .pieces import Run
from .runs import SimulatedRuns
from .uniqueness import LOSSLESS

SELECTIONS = ("topk", "sort", "argmax", "argmin", "max", "min", "kthvalue", "median", "nanmedian")

_ROUNDINGS = ("round", "floor", "ceil", "trunc", "sign")
_COMPARISONS = ("gt", "ge", "lt", "le", "bucketize", "searchsorted")
_EXACT_ON_INTEGERS = ("add", "sub", "rsub", "mul", "mm", "bmm", "addmm", "sum", "cumsum", "convolution")
_LEEWAY_UNITS = 3


def cast_target(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.dtype | None:
    name = name_of(operator)
    if name == "view" and isinstance(args[1], torch.dtype):
        return args[1]
    return args[0].dtype if name == "copy" else kwargs.get("dtype") if name == "_to_copy" else None


def cast_limits(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[float, float] | None:
    """The least and the largest value that a cast can give. None for any other operator, and for a view of bits."""
    if not (target := cast_target(operator, args, kwargs)) or name_of(operator) == "view":
        return None
    info = torch.finfo(target) if target.is_floating_point else torch.iinfo(target)
    return float(info.min), float(info.max)


class AtDecisions(OperatorHook):
    """Calls `decide` for each operator that decides, and `compute` for any other."""

    def __init__(self) -> None:
        super().__init__()
        self._count = 0

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not (operands := _deciding_operands(operator, args, kwargs)):
            return self.compute(operator, args, kwargs)
        self._count += 1
        return self.decide(self._count, operands, operator, args, kwargs)

    def decide(
        self, number: int, operands: list[int], operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Handles an operator that decides by a float. `operands` are the positions of the tensors it decides by."""
        raise NotImplementedError

    def compute(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)


def _deciding_operands(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[int]:
    name = name_of(operator)
    if name in SELECTIONS:
        gives_indices = name.startswith("arg") or result_count(operator) == 2
        return [0] if gives_indices and not is_mutable(operator) and args[0].numel() else []
    target = cast_target(operator, args, kwargs)
    if target and not (target is torch.bool or target.is_complex or (target.is_floating_point and target.itemsize > 1)):
        positions = [1 if name == "copy" else 0]
    else:
        positions = [0] if name in _ROUNDINGS else [0, 1] if name in _COMPARISONS else []
    return [each for each in positions if torch.is_tensor(args[each]) and _is_real(args[each])]


def _is_real(tensor: torch.Tensor) -> bool:
    return is_inexact(tensor) and not tensor.is_complex() and tensor.numel() > 0


class Survey(AtDecisions):
    """Finds the decisions that rest on a rounded value, in a run of the reference as it is."""

    def __init__(self) -> None:
        super().__init__()
        self.positions: dict[int, int] = {}  # of that value among the operands, by the decision's number
        self.operands: dict[int, torch.Tensor] = {}
        self.selections: set[int] = set()
        self._rounded = WeakIdKeyDictionary()  # storages

    def is_rounded(self, value: Any) -> bool:
        return torch.is_tensor(value) and is_plain(value) and self._rounded.get(value.untyped_storage(), False)

    def decide(
        self, number: int, operands: list[int], operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        # Two rounded sides may be one value, as a row's maximum is, which no kernel could tell apart.
        if len(rounded := [each for each in operands if self.is_rounded(args[each])]) == 1:
            self.positions[number], self.operands[number] = rounded[0], args[rounded[0]].clone()
        if name_of(operator) in SELECTIONS:
            self.selections.add(number)
            return self.compute(operator, args, kwargs)
        made = operator(*args, **kwargs)
        if not operator.is_view and is_plain(made):
            self._rounded[made.untyped_storage()] = False
        return made

    def compute(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.is_view:
            return operator(*args, **kwargs)
        is_rounded = any(map(self.is_rounded, tensors_in((args, kwargs)))) or _may_round(operator, args, kwargs)
        made = operator(*args, **kwargs)
        for each in filter(is_plain, tensors_in(made)):
            self._rounded[each.untyped_storage()] = is_rounded and holds_floats(each)
        return made


def _may_round(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether an operator can round its result when its operands are exact.

    Moving, selecting, scaling by a power of two and arithmetic on whole numbers cannot, so `x.round()` has one right
    answer.
    """
    name, operands = name_of(operator), nested.leaves((args, kwargs))
    tensors, numbers = [x for x in operands if torch.is_tensor(x)], [x for x in operands if type(x) is float]
    if target := cast_target(operator, args, kwargs):
        source = tensors[-1].dtype
        return source.is_floating_point and target.is_floating_point and target.itemsize < source.itemsize
    if name in LOSSLESS or name.endswith("_like") or name.startswith("new_") or not tensors:
        return False
    if name in ("mul", "div") and type(args[1]) in (int, float) and abs(math.frexp(args[1])[0]) == 0.5:
        return False
    is_whole = all(map(float.is_integer, numbers)) and all(map(_holds_integers, tensors))
    return not (name in _EXACT_ON_INTEGERS and is_whole)


def _holds_integers(tensor: torch.Tensor) -> bool:
    """Whether a tensor holds whole numbers, in an integer dtype or a float of at least 32 bits."""
    if not holds_floats(tensor):
        return True
    return is_plain(tensor) and _is_real(tensor) and tensor.itemsize > 2 and not elements.sample(tensor).frac().any()


class _Recorder(AtDecisions):
    def __init__(self, positions: Mapping[int, int]) -> None:
        super().__init__()
        self._positions = positions
        self.operands: Outputs = {}

    def decide(
        self, number: int, operands: list[int], operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if number in self._positions:
            self.operands[str(number)] = args[self._positions[number]].clone()
        return operator(*args, **kwargs)


def measure_leeway(run: Run, inputs: Arguments, survey: Survey, precision: str | None) -> Callable[[int], torch.Tensor]:
    """How far rounding may move each element of the value that a decision rests on, by the decision's number."""
    operands = {str(number): each for number, each in survey.operands.items()}
    model = RoundingModel(SimulatedRuns(partial(_operands_of, run, survey.positions), inputs, operands), precision)

    def leeway(number: int) -> torch.Tensor:
        operand = survey.operands[number]
        found = torch.empty_like(operand, dtype=torch.promote_types(operand.dtype, torch.float32))
        for window in elements.windows(operand.shape):
            *_, allowance = islice(model.allowances(str(number), window), 2)
            is_fixed = (allowance.exact == 0) & (operand[window] == 0)
            found[window] = (_LEEWAY_UNITS * allowance.unit).nan_to_num_(0, 0).masked_fill_(is_fixed, 0)
        return found

    return leeway


def _operands_of(run: Run, positions: Mapping[int, int], arguments: Arguments) -> Outputs:
    with suppress(RuntimeError), (recorder := _Recorder(positions)):  # work on a float's bits cannot go on in float64
        run(arguments)
    return recorder.operands
