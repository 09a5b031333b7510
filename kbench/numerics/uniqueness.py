"""Whether a reference has one right answer in floats, told from the operators that it calls."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import torch

from ..calls.dispatch import OperatorHook, name_of, tensors_in
from ..calls.inputs import Arguments
from ..model import nested

# They move, select or compare values, and round nothing.
LOSSLESS = """_to_copy _unsafe_view abs amax amin cat ceil clamp clamp_max clamp_min clone constant_pad_nd copy
copysign embedding eq fill flip floor gather ge gt hardtanh index index_select le lt masked_fill max
max_pool2d_with_indices maximum min minimum ne neg relu repeat roll round scalar_tensor sign sort stack take topk tril
triu trunc where zeros zeros_like""".split()  # noqa: SIM905
_ONE_ROUNDING = ("add", "sub", "rsub", "mul")  # not div or sqrt, which a GPU approximates by default


class Unique(Enum):
    IN_BITS = auto()  # one IEEE operation
    IN_VALUE = auto()  # a selection, which may as well pick either zero


class _RoundingCounter(OperatorHook):
    def __init__(self) -> None:
        super().__init__()
        self.calls = self.roundings = 0
        self.is_known = True

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made, name = operator(*args, **kwargs), name_of(operator)
        dtypes = {each.dtype for each in tensors_in((args, kwargs, made)) if each.dtype is not torch.bool}
        floats = {each for each in dtypes if each.is_floating_point}
        self.is_known &= name != "abs" or not any(each.is_complex for each in dtypes)
        numbers = [each for each in nested.leaves((args, kwargs)) if type(each) in (int, float)]
        self.calls += name != "detach"
        if name in _ONE_ROUNDING and floats:
            self.roundings += 1
            is_scaled = kwargs.get("alpha", 1) != 1 or len(args) > 2
            self.is_known &= len(dtypes) == 1 and not is_scaled and all(_fits(each, *floats) for each in numbers)
        elif operator.is_view:
            self.is_known &= name != "lift_fresh"  # computed out of sight, as by NumPy
        else:
            self.is_known &= name in LOSSLESS and len(floats) <= 1 and "decimals" not in kwargs
        return made


def _fits(number: float, dtype: torch.dtype) -> bool:
    """Otherwise a kernel may round it first, or not."""
    return bool(torch.tensor(float(number), dtype=torch.float64, device="cpu").to(dtype).item() == number)


def uniqueness(reference: Callable[[Arguments], object], arguments: Arguments) -> Unique | None:
    try:
        with _RoundingCounter() as counter:
            reference(arguments)
    except Exception:
        return None
    if not (counter.is_known and counter.calls) or counter.roundings > 1:
        return None
    return Unique.IN_BITS if counter.roundings == counter.calls else Unique.IN_VALUE
