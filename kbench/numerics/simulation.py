"""Runs torch code in float64: exactly, or with the roundings that a kernel might make."""

import math
import random
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary, WeakTensorKeyDictionary

from .._compat.dispatch import decomposition, is_mutable, is_operator
from ..calls.dispatch import OperatorHook, holds_floats, is_new, is_plain, tensors_in
from ..calls.inputs import is_inexact
from ..calls.memory import is_out_of_memory
from ..model import nested

# Taken apart, so that the intermediates that they hide are rounded too.
_FUSED = {
    *("_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "gelu", "silu", "softplus", "mish"),
    *("native_layer_norm", "native_group_norm", "_fused_rms_norm"),
    *("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training"),
    *("_softmax_backward_data", "_log_softmax_backward_data", "gelu_backward", "silu_backward", "sigmoid_backward"),
    *("tanh_backward", "native_layer_norm_backward", "native_group_norm_backward", "native_batch_norm_backward"),
    "_fused_rms_norm_backward",
}
_COPIES = {
    *("_to_copy", "clone", "cat", "stack", "index", "index_select", "gather"),
    *("where", "masked_fill", "neg", "abs", "amax", "amin"),
}
_LONGEST_FORMULA = 4  # additions in a row; more are a running sum


def widened(tensor: torch.Tensor, copy: bool = False) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64, copy=copy)


def _is_fp8(value: Any) -> bool:
    dtype = value.dtype if isinstance(value, torch.Tensor) else value
    return isinstance(dtype, torch.dtype) and dtype.is_floating_point and dtype.itemsize == 1


class InFloat64(OperatorHook):
    """Runs torch code in float64 whatever it asks for. Only a cast to fp8 is kept, as one to integers is."""

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.is_view:
            return operator(*args, **kwargs)
        if operator.overloadpacket.__name__ == "_scaled_mm":
            with self:
                return _scaled_product(*args, **kwargs)
        kept = args[:1] if is_mutable(operator) else ()
        rest, kwargs = nested.replace_leaves((args[len(kept) :], kwargs), self.widen)
        return self.compute(operator, (*kept, *rest), kwargs)

    def widen(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and not _is_fp8(value):
            return torch.complex128 if value.is_complex else torch.float64 if value.is_floating_point else value
        is_float = isinstance(value, torch.Tensor) and holds_floats(value)
        return widened(value) if is_float else value

    def compute(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return operator(*args, **kwargs)


class WithWeightsWidened(TorchFunctionMode):
    """Retries a torch function with all floats in float64 if it rejects mixed dtypes, as a convolution does."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except RuntimeError as error:
            may_write = func.__name__.endswith("_") or "out" in (kwargs or {}) or is_operator(func)
            if may_write or is_out_of_memory(error):
                raise
        args, kwargs = nested.replace_leaves((args, kwargs or {}), _widened_if_float)
        return func(*args, **kwargs)


def _widened_if_float(value: Any) -> Any:
    return widened(value) if isinstance(value, torch.Tensor) and is_inexact(value) else value


def _scaled_product(
    left: Any, right: Any, left_scale: Any, right_scale: Any, bias: Any = None, *_: Any, **__: Any
) -> Any:
    """Computes `torch._scaled_mm` in float64. torch's own takes only fp8."""
    product = (left.double() * left_scale) @ (right.double() * right_scale)
    return product if bias is None else product + bias


class WithCastsNoted(InFloat64):
    def __init__(self) -> None:
        super().__init__()
        self._coarsest = WeakIdKeyDictionary()  # by storage

    def coarsest_behind(self, tensor: torch.Tensor) -> float:
        """The rounding of the narrowest dtype that the code cast to on its way there."""
        return float(self._coarsest.get(tensor.untyped_storage(), 0.0)) if is_plain(tensor) else 0.0

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made, asked = super().handle(operator, args, kwargs), kwargs.get("dtype")
        roundings = list(map(self.coarsest_behind, tensors_in((args, kwargs))))
        is_cast = asked and operator.overloadpacket.__name__ == "_to_copy" and args[0].is_floating_point()
        if is_cast and asked and asked.is_floating_point and not _is_fp8(asked):
            roundings.append(torch.finfo(asked).eps / 2)
        if any(roundings):
            for each in filter(is_plain, tensors_in(made)):
                self._coarsest[each.untyped_storage()] = max(roundings)
        return made


class _StepByStep(InFloat64):
    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.overloadpacket.__name__ in _FUSED and (steps := decomposition(operator)):
            with suppress(Exception), self:  # not every form of a call can be
                return steps(*args, **kwargs)
        return super().handle(operator, args, kwargs)


class WithRoundedIntermediates(_StepByStep):
    def __init__(self, rounding: float, seed: int | None, rounds_running_sums: bool) -> None:
        """Rounds to a relative error of `rounding`: on a random grid with a seed, else to nearest even.

        With `rounds_running_sums`, a chain of additions is rounded at each step.
        """
        super().__init__()
        self._dropped_bits = 53 + round(math.log2(rounding))
        self._random = None if seed is None else random.Random(seed)
        self._rounds_running_sums = rounds_running_sums
        self._additions = WeakTensorKeyDictionary()  # in a row, that led to each tensor

    def round(self, tensor: torch.Tensor) -> torch.Tensor:
        """Rounds a tensor on a randomly scaled grid, so errors differ between runs but not between equal values."""
        if tensor.dtype is torch.complex128:
            return torch.view_as_complex(self.round(torch.view_as_real(tensor.resolve_conj())))
        if tensor.dtype is not torch.float64:
            return tensor
        stretch = 0.5 ** self._random.random() if self._random else 1.0
        words = (tensor * stretch).view(torch.int64)
        if not self._random:
            words += (words >> self._dropped_bits & 1) - 1  # a tie goes to the even neighbour
        words.add_(1 << (self._dropped_bits - 1)).bitwise_and_(-1 << self._dropped_bits)
        rounded = words.view(torch.float64).div_(stretch)
        return torch.where(tensor.isfinite(), rounded, tensor, out=rounded)

    def widen(self, value: Any) -> Any:
        """Returns a value in float64. An fp8 input is rounded here, since it cannot hold a rounding error itself."""
        wide = super().widen(value)
        return self.round(wide) if isinstance(value, torch.Tensor) and _is_fp8(value) else wide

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


class WithRoundedLogSumExp(WithRoundedIntermediates):
    """Takes a softmax from its log-sum-exp, as attention kernels do. For large scores that loses many more digits."""

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operator.overloadpacket.__name__ not in ("_softmax", "_safe_softmax"):
            return super().handle(operator, args, kwargs)
        scores = widened(args[0])
        weights = (scores - self.round(scores.logsumexp(args[1], keepdim=True))).exp()
        return self.round(weights.masked_fill_(scores.isneginf(), 0))


class WithRoundedConstant(_StepByStep):
    """Runs torch code in float64 with one constant rounded, as Triton rounds 0.1 to its tensors' dtype."""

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
