"""Runs torch code in float64: exactly, or with the roundings that a kernel might make."""

import math
import random
from contextlib import suppress
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils.weak import WeakTensorKeyDictionary

from ...model import nested
from ..dispatch import OperatorHook, is_new, tensors_in

# Taken apart, so that the intermediates that they hide are rounded too.
_FUSED = {
    *("_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "gelu", "silu", "softplus", "mish"),
    *("native_layer_norm", "native_group_norm", "_fused_rms_norm", "_scaled_dot_product_flash_attention_for_cpu"),
    *("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training"),
}
_COPIES = {
    *("_to_copy", "clone", "cat", "stack", "index", "index_select", "gather"),
    *("where", "masked_fill", "neg", "abs", "amax", "amin"),
}
_LONGEST_FORMULA = 4  # additions in a row; more are a running sum


class InFloat64(OperatorHook):
    """Runs torch code in float64 whatever it asks for."""

    def __init__(self) -> None:
        super().__init__()
        self.coarsest = 0.0  # the rounding of the narrowest dtype that the code cast a tensor to

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.is_view:
            return operator(*args, **kwargs)
        asked, name = kwargs.get("dtype"), operator.overloadpacket.__name__
        if asked and asked.is_floating_point and name == "_to_copy" and args[0].is_floating_point():
            self.coarsest = max(self.coarsest, torch.finfo(asked).eps / 2)
        kept = args[:1] if operator._schema.is_mutable else ()
        rest, kwargs = nested.replace_leaves((args[len(kept) :], kwargs), self.widen)
        return self.compute(operator, (*kept, *rest), kwargs)

    def widen(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value.is_floating_point:
            return torch.float64
        return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value

    def compute(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)


class _StepByStep(InFloat64):
    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.overloadpacket.__name__ in _FUSED and (steps := decomposition_table.get(operator)):
            with suppress(Exception), self:  # not every form of a call can be
                return steps(*args, **kwargs)
        return super().handle(operator, args, kwargs)


class WithRoundedIntermediates(_StepByStep):
    def __init__(self, rounding: float, seed: int | None, rounds_running_sums: bool) -> None:
        """With no seed it rounds as the dtype itself does."""
        super().__init__()
        self._dropped_bits = 53 + round(math.log2(rounding))
        self._random = None if seed is None else random.Random(seed)
        self._rounds_running_sums = rounds_running_sums
        self._additions = WeakTensorKeyDictionary()  # in a row, that led to each tensor

    def round(self, tensor: torch.Tensor) -> torch.Tensor:
        """On a grid that is stretched at random. So each run errs anew, and equal values err alike, as they do."""
        if tensor.dtype is not torch.float64:
            return tensor
        stretch = 0.5 ** self._random.random() if self._random else 1.0
        words = (tensor * stretch).view(torch.int64)
        if not self._random:
            words += (words >> self._dropped_bits & 1) - 1  # a tie goes to the even neighbour
        words.add_(1 << (self._dropped_bits - 1)).bitwise_and_(-1 << self._dropped_bits)
        return words.view(torch.float64).div_(stretch).where(tensor.isfinite(), tensor)

    def compute(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made, name, operands = operator(*args, **kwargs), operator.overloadpacket.__name__, tensors_in(args)
        if not operands or name in _COPIES or name.endswith("_like") or name.startswith("new_"):
            return made
        additions = 1 + max(self._additions.get(each, 0) for each in operands) if name in ("add", "sub") else 0
        if additions <= _LONGEST_FORMULA or self._rounds_running_sums:
            made = nested.replace_leaves(made, lambda each: self.round(each) if is_new(each, args, kwargs) else each)
        if additions:
            self._additions[made] = additions
        return made


class WithRoundedConstant(_StepByStep):
    """A kernel may hold a number such as 0.1 in its tensors' dtype, as Triton does."""

    def __init__(self, rounding: float, constant: float | None = None) -> None:
        super().__init__()
        self._digits, self._constant = -round(math.log2(rounding)), constant
        self.inexact: dict[float, float] = {}  # each number that was met and does not fit, and its rounding

    def widen(self, value: Any) -> Any:
        if type(value) is not float or not 0 < abs(value) < 2.0**1023:
            return super().widen(value)
        fraction, exponent = math.frexp(value)
        if (rounded := math.ldexp(round(fraction * 2**self._digits), exponent - self._digits)) != value:
            self.inexact[value] = rounded
        return rounded if value == self._constant else value
