"""Runs a kernel and its reference on equal inputs in separate memory, and compares all that they did."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..inputs import Inputs, make_inputs
from ..spec import Case, Op
from . import allowance, elements
from .memory import bytes_to_check, is_out_of_memory, on_our_account, require_room


class Wrong(Exception):
    """The kernel's answer is not right."""

    def __init__(self, detail: str, max_error: float | None = None) -> None:
        super().__init__(detail)
        self.max_error = max_error


class Checked(NamedTuple):
    inputs: Inputs
    result: torch.Tensor | None  # None for a call that was rightly refused
    max_error: float | None


def check(
    op: Op,
    case: Case,
    kernel: Callable[..., Any],
    device: torch.device,
    seed: int,
    announce: Callable[[str], None] = lambda stage: None,
) -> Checked:
    """Raises Wrong, TooLarge, or whatever the kernel raised. `announce` hears of each stage as it starts."""
    announce("making the inputs")
    require_room(bytes_to_check(case), device)
    with on_our_account(device):
        theirs = make_inputs(case, device, seed)
        ours = theirs.copy()  # allocated to the byte, so that a memory checker sees any overrun
        announce("running the reference")
        # `expected` stays alive, so that the kernel cannot be handed its freed memory.
        expected = _attempt(op.reference, theirs, device, case.raises is not None)
    if case.raises and not isinstance(expected, case.raises):
        raise ValueError(f"the table expects {case.raises.__name__}, which the reference did not raise")

    announce("running the kernel")
    got = _attempt(kernel, ours, device, case.raises is not None)

    announce("comparing the results")
    with on_our_account(device):
        if case.raises:
            _compare_refusals(got, expected)
            _compare_arguments(ours, theirs)
            return Checked(ours, None, None)
        _compare_form(got, expected, ours, theirs)
        max_error = _compare_values(got, expected, op, lambda: make_inputs(case, device, seed))
        if any(got is each for each in ours.tensors().values()):
            # Its values are settled. Make them identical, so that only stray writes are left to find.
            with torch.no_grad():
                got.copy_(expected)
        _compare_arguments(ours, theirs)
    return Checked(ours, got, max_error)


def _attempt(function: Callable[..., Any], inputs: Inputs, device: torch.device, may_refuse: bool) -> Any:
    try:
        result = inputs.apply(function)
    except Exception as error:
        if not may_refuse or is_out_of_memory(error):
            raise
        result = error.with_traceback(None)
    if device.type == "cuda":
        torch.cuda.synchronize(device)  # a fault on the device is no refusal, and belongs to this stage
    return result


def _compare_refusals(got: Any, expected: Exception) -> None:
    wanted = type(expected).__name__
    if not isinstance(got, Exception):
        raise Wrong(f"accepted a call that torch refuses with {wanted}: {expected}")
    if type(got) is not type(expected):
        raise Wrong(f"raised {type(got).__name__} where torch raises {wanted}: {got}")


def _compare_form(got: Any, expected: torch.Tensor, ours: Inputs, theirs: Inputs) -> None:
    if not isinstance(got, torch.Tensor):
        raise Wrong(f"returned {type(got).__name__}, not a tensor")
    for what, read in _FORM.items():
        if read(got) != read(expected):
            raise Wrong(f"wrong {what}: got {read(got)}, expected {read(expected)}")
    for (name, our), their in zip(ours.tensors().items(), theirs.tensors().values(), strict=True):
        if expected is their and got is not our:
            raise Wrong(f"did not return {name}, the tensor that it should write")
        if _share_memory(got, our) and not _share_memory(expected, their):
            raise Wrong(f"the result shares memory with {name}")


_FORM: dict[str, Callable[[torch.Tensor], object]] = {
    "shape": lambda tensor: list(tensor.shape),
    "dtype": lambda tensor: tensor.dtype,
    "device": lambda tensor: tensor.device,
    "strides": lambda tensor: list(tensor.stride()),
}


def _share_memory(left: torch.Tensor, right: torch.Tensor) -> bool:
    return left.numel() > 0 and left.untyped_storage().data_ptr() == right.untyped_storage().data_ptr()


def _compare_values(got: torch.Tensor, expected: torch.Tensor, op: Op, remake: Callable[[], Inputs]) -> float:
    wrong = elements.differing(got, expected)
    if wrong is None:
        return 0.0
    max_error = elements.largest_difference(got, expected)
    if op.inexact and got.is_floating_point():
        untouched = remake()
        if working := untouched.apply(op.inexact.working_dtype):
            require_room(allowance.BYTES_PER_ELEMENT * got.numel(), got.device)
            wrong &= ~allowance.within_allowance(got, expected, op, untouched, working)
    if wrong.any():
        raise Wrong(elements.describe(wrong, got, expected), max_error)
    return max_error


def _compare_arguments(ours: Inputs, theirs: Inputs) -> None:
    for (name, our), their in zip(ours.tensors().items(), theirs.tensors().values(), strict=True):
        if any(read(our) != read(their) for read in _FORM.values()):
            raise Wrong(f"changed the shape or strides of {name}")
    their_buffers = theirs.buffers()
    for name, our in ours.buffers().items():
        if name not in their_buffers or (their := their_buffers[name]).shape != our.shape:
            raise Wrong(f"moved {name} to other memory")
        if (changed := elements.differing(our, their)) is not None:
            raise Wrong(f"wrote where it must not, in the memory of {name}: {elements.describe(changed, our, their)}")
