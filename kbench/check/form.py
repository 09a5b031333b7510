"""All of an answer but its values: structure, shape, dtype, device, strides, and whose memory it lies in."""

from collections.abc import Callable, Collection, Iterable
from itertools import combinations
from typing import Any

import torch

from ..faults import Fault, Wrong
from ..inputs import Arguments
from .outputs import RESULT, returned
from .watching import is_plain

_FORM: dict[str, Callable[[torch.Tensor], object]] = {
    "shape": lambda tensor: list(tensor.shape),
    "dtype": lambda tensor: tensor.dtype,
    "device": lambda tensor: tensor.device,
    "storage": lambda tensor: tensor.layout,
}


def compare_refusals(got: Any, expected: Exception, strict: bool) -> None:
    wanted = type(expected).__name__
    if not isinstance(got, Exception):
        raise Wrong(Fault.REFUSAL, f"accepted a call that torch refuses with {wanted}: {expected}")
    if strict and type(got) is not type(expected):
        raise Wrong(Fault.REFUSAL, f"raised {type(got).__name__} where torch raises {wanted}: {got}")


def compare_results(got: Any, expected: Any, strict: bool) -> None:
    ours, theirs = returned(got), returned(expected)
    if ours.keys() != theirs.keys():
        raise Wrong(Fault.FORM, f"returned {_sketch(got)}, where the reference returns {_sketch(expected)}")
    for name, their in theirs.items():
        our = ours[name]
        if not isinstance(their, torch.Tensor):
            if type(_native(our)) is not type(_native(their)) or (isinstance(their, str) and our != their):
                raise Wrong(Fault.FORM, f"{name} is {_sketch(our)}, not {_sketch(their)}")
            continue
        if type(our) not in (torch.Tensor, torch.nn.Parameter, type(their)):  # a subclass can compute on demand
            raise Wrong(Fault.FORM, f"returned {type(our).__name__}{_within(name)}, not a plain tensor")
        for what, read in _FORM.items():
            if read(our) != read(their):
                raise Wrong(Fault.FORM, f"wrong {what}{_within(name)}: got {read(our)}, expected {read(their)}")
        if strict and is_plain(our) and our.stride() != their.stride():
            strides = f"got {list(our.stride())}, expected {list(their.stride())}"
            raise Wrong(Fault.FORM, f"wrong strides{_within(name)}: {strides}")


def compare_ownership(
    got: Any, expected: Any, ours: Arguments, theirs: Arguments, written: Collection[str], strict: bool
) -> None:
    their_results = _plain(returned(expected))
    our_results = {name: each for name, each in _plain(returned(got)).items() if name in their_results}
    arguments = list(zip(ours.tensors().items(), theirs.tensors().values(), strict=True))
    for name, result in our_results.items():
        for (argument, our), their in arguments:
            is_it = result is our or (
                not strict and (result.data_ptr(), result.stride()) == (our.data_ptr(), our.stride())
            )
            if their_results[name] is their and argument in written and not is_it:
                raise Wrong(Fault.FORM, f"did not return {argument}, the tensor that it should write")
            if share_memory(result, our) and not share_memory(their_results[name], their):
                raise Wrong(Fault.ALIASING, f"{name} shares memory with {argument}")
        if _repeats_elements(result) and not _repeats_elements(their_results[name]):
            raise Wrong(Fault.ALIASING, f"elements of {name} share memory: its strides are {list(result.stride())}")
    for left, right in combinations(our_results, 2):
        if _coincide(our_results[left], our_results[right]) and not _coincide(
            their_results[left], their_results[right]
        ):
            raise Wrong(Fault.ALIASING, f"{left} and {right} share memory")


def compare_arguments(ours: Arguments, theirs: Arguments, strict: bool, written: Collection[str]) -> None:
    for (name, our), their in zip(ours.tensors().items(), theirs.tensors().values(), strict=True):
        same_strides = our.stride() == their.stride() or (name in written and not strict)
        if not same_strides or any(read(our) != read(their) for read in _FORM.values()):
            raise Wrong(Fault.INPUT_CHANGED, f"changed the shape or strides of {name}")


def own_tensors(result: Any, arguments: Arguments) -> list[torch.Tensor]:
    """What was returned in memory of its own."""
    given = arguments.tensors().values()
    return [each for each in _plain(returned(result)).values() if not any(share_memory(each, x) for x in given)]


def require_fresh(results: Iterable[torch.Tensor], earlier: Collection[torch.Tensor]) -> None:
    if any(_coincide(new, old) for new in results for old in earlier):
        raise Wrong(Fault.ALIASING, "two calls returned the same memory, so the second result replaces the first")


def share_memory(left: torch.Tensor, right: torch.Tensor) -> bool:
    """By address, since NumPy and DLPack make a new storage of old memory."""
    ours, theirs = left.untyped_storage(), right.untyped_storage()
    overlap = -theirs.nbytes() < theirs.data_ptr() - ours.data_ptr() < ours.nbytes()
    return overlap and left.numel() > 0 and theirs.nbytes() > 0 and left.device == right.device


def _coincide(left: torch.Tensor, right: torch.Tensor) -> bool:
    return left.numel() > 0 and right.numel() > 0 and left.data_ptr() == right.data_ptr()


def _repeats_elements(tensor: torch.Tensor) -> bool:
    return tensor.numel() > 0 and any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _plain(results: dict[str, Any]) -> dict[str, torch.Tensor]:
    return {name: each for name, each in results.items() if isinstance(each, torch.Tensor) and is_plain(each)}


def _native(value: Any) -> Any:
    return value.item() if type(value).__module__ == "numpy" and not value.shape else value


def _within(name: str) -> str:
    return "" if name == RESULT else f" in {name}"


def _sketch(value: Any) -> str:
    if isinstance(value, dict):
        return f"a dict of {', '.join(map(str, value))}"
    if isinstance(value, list | tuple):
        return f"{len(value)} values"
    return "a tensor" if isinstance(value, torch.Tensor) else repr(value) if value is None else type(value).__name__
