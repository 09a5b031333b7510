"""Whether a reference has one right answer in floats, told from the operators that it calls."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from typing import Any

import torch

from .._compat.dispatch import named_arguments
from ..calls.dispatch import OperatorHook, name_of, tensors_in
from ..calls.inputs import Arguments

# They move, select or compare values, and round nothing.
LOSSLESS = """_to_copy _unsafe_view abs amax amin cat ceil clamp clamp_max clamp_min clone constant_pad_nd copy
copysign embedding eq fill flip floor gather ge gt hardtanh index index_select le lt masked_fill max
max_pool2d_with_indices maximum min minimum ne neg relu repeat roll round scalar_tensor sign sort stack take topk tril
triu trunc where zeros zeros_like""".split()  # noqa: SIM905
_ONE_ROUNDING = ("add", "sub", "rsub", "mul")  # not div or sqrt, which a GPU approximates by default


class Unique(Enum):
    """The sense in which a reference's floating outputs have one right answer."""

    IN_BITS = auto()  # one IEEE operation
    IN_VALUE = auto()  # a selection, which may as well pick either zero


class _RoundingCounter(OperatorHook):
    """Counts the operators that round. `is_known` stays True while every operator has a unique result."""

    def __init__(self, is_drop_in: bool) -> None:
        super().__init__()
        self._is_drop_in = is_drop_in
        self.calls = self.roundings = 0
        self.is_known = True

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made, name = operator(*args, **kwargs), name_of(operator)
        dtypes = {each.dtype for each in tensors_in((args, kwargs, made)) if each.dtype is not torch.bool}
        floats = {each for each in dtypes if each.is_floating_point}
        is_complex = any(each.is_complex for each in dtypes)
        self.is_known &= not (name == "abs" and is_complex)
        self.calls += name != "detach"
        if name in _ONE_ROUNDING and (floats or is_complex):
            self.roundings += 1
            alpha = named_arguments(operator, args, kwargs).get("alpha", 1)
            self.is_known &= self._has_unique_result(name, args[:2], alpha, dtypes)
        elif operator.is_view:
            self.is_known &= name != "lift_fresh"  # computed out of sight, as by NumPy
        else:
            self.is_known &= name in LOSSLESS and len(floats) <= 1 and "decimals" not in kwargs
        return made

    def _has_unique_result(self, name: str, operands: tuple[Any, ...], alpha: Any, dtypes: set[torch.dtype]) -> bool:
        """Whether an addition, subtraction or multiplication on tensors of `dtypes` leaves a kernel no choice."""
        promoted = torch.result_type(*operands)
        if promoted.is_complex:
            # torch's own loops disagree on a complex product, unless a factor is purely real or purely imaginary.
            return self._is_drop_in and name != "mul" and not (alpha.real and alpha.imag)
        if not promoted.is_floating_point:
            return True  # integer arithmetic, which is only cast to a floating `out`
        if abs(alpha) != 1:
            return False  # the product with alpha may be rounded, or fused into an FMA
        if self._is_drop_in:
            return True
        # Another kernel may skip a cast to the promoted dtype, as torch does with a scalar on a GPU.
        return len(dtypes) == 1 and all(_fits(each, promoted) for each in operands if type(each) in (int, float))


def _fits(number: float, dtype: torch.dtype) -> bool:
    """Whether `dtype` holds `number` exactly."""
    return bool(torch.tensor(float(number), dtype=torch.float64, device="cpu").to(dtype).item() == number)


def is_one_addition(reference: Callable[[Arguments], object], arguments: Arguments) -> bool:
    """Whether a reference is a single real `add` or `sub`, for which no other formula or approximation exists."""
    with suppress(Exception), _OperatorNames() as seen:
        reference(arguments)
        return seen.names in (["add"], ["sub"], ["rsub"]) and not any(
            x.is_complex() for x in arguments.tensors().values()
        )
    return False


class _OperatorNames(OperatorHook):
    """Lists the operators that are called, apart from views."""

    def __init__(self) -> None:
        super().__init__()
        self.names: list[str] = []

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not operator.is_view or name_of(operator) == "lift_fresh":
            self.names.append(name_of(operator))
        return operator(*args, **kwargs)


def uniqueness(reference: Callable[[Arguments], object], arguments: Arguments, is_drop_in: bool) -> Unique | None:
    """Runs the reference, and returns the sense in which its answer is unique, or None if rounding leaves a choice.

    With `is_drop_in` the kernel promises to cast and to pick zeros as torch does, so neither is a choice.
    """
    try:
        with _RoundingCounter(is_drop_in) as counter:
            reference(arguments)
    except Exception:
        return None
    if not (counter.is_known and counter.calls) or counter.roundings > 1:
        return None
    return Unique.IN_BITS if is_drop_in or counter.roundings == counter.calls else Unique.IN_VALUE
