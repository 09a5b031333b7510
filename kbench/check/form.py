"""All of an answer but its values: structure, shape, dtype, device, strides, and whose memory it lies in."""

import weakref
from collections.abc import Callable, Collection, Iterable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch

from ..calls.dispatch import PLAIN_TYPES, is_plain
from ..calls.inputs import Arguments
from ..calls.outputs import Effects, Gradients, as_number, has_elements, returned
from ..model.call import RESULT
from ..model.outcome import Cause
from ..model.stops import WrongResult
from ..numerics import elements
from .arguments import how_to_allow

_FORM: dict[str, Callable[[torch.Tensor], object]] = {
    "shape": lambda tensor: list(tensor.shape),
    "dtype": lambda tensor: tensor.dtype,
    "device": lambda tensor: tensor.device,
    "storage": lambda tensor: tensor.layout,
}


def compare_refusals(got: Any, expected: Exception, strict: bool) -> None:
    kind = type(expected).__name__
    if not isinstance(got, Exception):
        raise WrongResult(Cause.WRONG_REFUSAL, f"accepted a call that torch refuses with {kind}: {expected}")
    if strict and type(got) is not type(expected):
        raise WrongResult(Cause.WRONG_REFUSAL, f"raised {type(got).__name__} where torch raises {kind}: {got}")


def compare_results(got: Any, expected: Any, strict: bool) -> None:
    candidate, reference = returned(got), returned(expected)
    if candidate.keys() != reference.keys():
        words = f"returned {_sketch(got)}, where the reference returns {_sketch(expected)}"
        has_effects = isinstance(got, Effects) or isinstance(expected, Effects)
        if has_effects or _sketch(got) == _sketch(expected):
            odd = min(candidate.keys() ^ reference.keys())
            who = "the reference" if odd in reference else "the kernel"
            words = f"only {who} {'assigns or returns' if has_effects else 'returns'} {odd}"
        raise WrongResult(Cause.WRONG_FORM, words)
    for name, wanted in reference.items():
        actual = candidate[name]
        if not isinstance(wanted, torch.Tensor):
            _compare_other_than_tensors(name, as_number(actual), as_number(wanted))
            continue
        if type(actual) not in (*PLAIN_TYPES, type(wanted)):  # a subclass can compute on demand
            raise WrongResult(Cause.WRONG_FORM, f"returned {type(actual).__name__}{_within(name)}, not a plain tensor")
        for what, read in _FORM.items():
            if read(actual) != read(wanted):
                raise WrongResult(
                    Cause.WRONG_FORM, f"wrong {what}{_within(name)}: got {read(actual)}, expected {read(wanted)}"
                )
        if strict and is_plain(actual) and actual.stride() != wanted.stride():
            strides = f"got {list(actual.stride())}, expected {list(wanted.stride())}"
            raise WrongResult(Cause.WRONG_FORM, f"wrong strides{_within(name)}: {strides}")


def _compare_other_than_tensors(name: str, actual: Any, wanted: Any) -> None:
    """The elements of numbers and arrays are judged later, as a tensor's are."""
    if type(actual) is not type(wanted) or (isinstance(wanted, np.ndarray) and _sketch(actual) != _sketch(wanted)):
        raise WrongResult(Cause.WRONG_FORM, f"{name} is {_sketch(actual)}, not {_sketch(wanted)}")
    if not (has_elements(actual) and has_elements(wanted)) and actual != wanted:
        raise WrongResult(Cause.WRONG_FORM, f"{name} is {actual!r:.80}, not {wanted!r:.80}")


class Side(NamedTuple):
    result: Any
    arguments: Arguments


def compare_ownership(
    candidate: Side, reference: Side, written: Collection[str], overwritable: Collection[str], strict: bool
) -> None:
    """Autograd copies a gradient where it must, so one may be an incoming gradient, another one, or expanded."""
    is_backward, given = isinstance(candidate.result, Gradients), candidate.arguments
    reference_results = _plain(returned(reference.result))
    candidate_results = {name: x for name, x in _plain(returned(candidate.result)).items() if name in reference_results}
    arguments = list(zip(given.tensors().items(), reference.arguments.tensors().values(), strict=True))
    lent = [*(given.tensors()[name] for name in overwritable), *given.parts.incoming.values()]
    for name, result in candidate_results.items():
        for (argument, actual), wanted in arguments:
            is_it = result is actual or (
                not strict and (result.data_ptr(), result.stride()) == (actual.data_ptr(), actual.stride())
            )
            if reference_results[name] is wanted and argument in written and not is_it:
                raise WrongResult(Cause.WRONG_FORM, f"did not return {argument}, the tensor that it should write")
            is_aliased = share_memory(result, actual) and not share_memory(reference_results[name], wanted)
            if is_aliased and not any(share_memory(actual, each) for each in lent):
                advice = () if strict else how_to_allow(given, argument)
                raise WrongResult(Cause.ALIASED_RESULT, f"{name} shares memory with {argument}", findings=advice)
        if repeats_elements(result) and not (is_backward or repeats_elements(reference_results[name])):
            raise WrongResult(
                Cause.ALIASED_RESULT, f"elements of {name} share memory: its strides are {list(result.stride())}"
            )
    for left, right in () if is_backward else combinations(candidate_results, 2):
        if _coincide(candidate_results[left], candidate_results[right]) and not _coincide(
            reference_results[left], reference_results[right]
        ):
            raise WrongResult(Cause.ALIASED_RESULT, f"{left} and {right} share memory")


def compare_arguments(candidate: Arguments, reference: Arguments, strict: bool, written: Collection[str]) -> None:
    for (name, actual), wanted in zip(candidate.tensors().items(), reference.tensors().values(), strict=True):
        same_strides = actual.stride() == wanted.stride() or (name in written and not strict)
        if not same_strides or any(read(actual) != read(wanted) for read in _FORM.values()):
            raise WrongResult(Cause.CHANGED_INPUT, f"changed the shape or strides of {name}")


def new_tensors(result: Any, arguments: Arguments) -> list[torch.Tensor]:
    """What was returned in memory of its own."""
    given = arguments.tensors().values()
    return [each for each in _plain(returned(result)).values() if not any(share_memory(each, x) for x in given)]


class EarlierResults:
    """Remembers the memory of the previous call's results, which the next call must not return again."""

    def __init__(self) -> None:
        self._small: list[torch.Tensor] = []
        self._storages: dict[int, Callable[[], object]] = {}  # a large one lives on only if the kernel holds it

    def require_fresh(self, results: Iterable[torch.Tensor]) -> None:
        results = [each for each in results if each.numel()]
        if any((earlier := self._storages.get(each.data_ptr())) and earlier() is not None for each in results):
            raise WrongResult(
                Cause.ALIASED_RESULT, "two calls returned the same memory, so the second result replaces the first"
            )
        self._small = [each for each in results if each.numel() <= elements.LARGE]
        self._storages = {each.data_ptr(): weakref.ref(each.untyped_storage()) for each in results}


def share_memory(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Whether two tensors' storages overlap. It compares addresses, since NumPy and DLPack wrap old memory anew."""
    one, other = left.untyped_storage(), right.untyped_storage()
    overlap = -other.nbytes() < other.data_ptr() - one.data_ptr() < one.nbytes()
    return overlap and left.numel() > 0 and other.nbytes() > 0 and left.device == right.device


def _coincide(left: torch.Tensor, right: torch.Tensor) -> bool:
    return left.numel() > 0 and right.numel() > 0 and left.data_ptr() == right.data_ptr()


def repeats_elements(tensor: torch.Tensor) -> bool:
    return tensor.numel() > 0 and any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _plain(results: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: each for name, each in results.items() if isinstance(each, torch.Tensor) and is_plain(each)}


def _within(name: str) -> str:
    return "" if name == RESULT else f" in {name}"


def _sketch(value: Any) -> str:
    if isinstance(value, dict):
        return f"a dict of {', '.join(map(str, value))}"
    if isinstance(value, list | tuple):
        return f"{len(value)} values"
    if type(value) is np.ndarray:
        return f"an array of {value.dtype} and shape {list(value.shape)}"
    return "a tensor" if type(value) is torch.Tensor else repr(value) if value is None else type(value).__name__
