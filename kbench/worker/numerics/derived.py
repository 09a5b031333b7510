"""The allowance of any operator, measured on its reference. docs/method.md explains each term."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from torch._decomp import decomposition_table

from ...model import nested
from ..dispatch import OperatorHook, is_new, tensors_in
from ..inputs import Arguments
from ..memory import is_out_of_memory
from ..outputs import Outputs
from .allowance import Allowance

WORST_UNITS = 6.0
TYPICAL_UNITS = 1.25

_ROUNDING = {"fp32": 2.0**-24, "tf32": 2.0**-10, "fp16": 2.0**-11, "bf16": 2.0**-8}  # tensor cores truncate to tf32
_FAST_MATH_ROUNDINGS = 4  # a GPU's exp, division and rsqrt are good to 2 ulp
_FINEST_NOISE = 2.0**-40  # float64 can still measure its effect
_SAMPLES = (2, 8, 32)
_PROBES = 4
_TOO_MANY_TO_ALL_CANCEL = 4
_ENOUGH_FOR_A_MEDIAN = 32
# Taken apart, so that the intermediates that they hide are rounded too.
_FUSED = {
    *("_softmax", "_log_softmax", "_safe_softmax", "logsumexp", "gelu", "silu", "softplus", "mish"),
    *("native_layer_norm", "native_group_norm", "_fused_rms_norm", "_scaled_dot_product_flash_attention_for_cpu"),
}
_COPIES = {
    "_to_copy",
    "clone",
    "cat",
    "stack",
    "index",
    "index_select",
    "gather",
    "where",
    "masked_fill",
    "neg",
    "abs",
    "amax",
    "amin",
}


class _InFloat64(OperatorHook):
    """Runs torch code in float64 whatever it asks for, and passes each computed tensor through `disturb`."""

    def __init__(self, disturb: Callable[[torch.Tensor], torch.Tensor] | None = None) -> None:
        super().__init__()
        self._disturb = disturb
        self.coarsest = 0.0  # the rounding of the narrowest dtype that the code cast a tensor to

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = operator.overloadpacket.__name__
        if operator.is_view:
            return operator(*args, **kwargs)
        if self._disturb and name in _FUSED and (steps := decomposition_table.get(operator)):
            with suppress(Exception), self:  # not every form of a call can be
                return steps(*args, **kwargs)
        asked = kwargs.get("dtype")
        if asked and asked.is_floating_point and name == "_to_copy" and args[0].is_floating_point():
            self.coarsest = max(self.coarsest, torch.finfo(asked).eps / 2)
        kept = args[:1] if operator._schema.is_mutable else ()
        rest, kwargs = nested.replace_leaves((args[len(kept) :], kwargs), _widen)
        args = (*kept, *rest)
        made = operator(*args, **kwargs)
        computed = name not in _COPIES and not name.endswith("_like") and not name.startswith("new_")
        if not (self._disturb and computed and tensors_in(args)):
            return made
        disturb = self._disturb
        return nested.replace_leaves(made, lambda each: disturb(each) if is_new(each, args, kwargs) else each)


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    return value.double() if isinstance(value, torch.Tensor) and value.is_floating_point() else value


class RoundingModel:
    """What rounding can do to one call. Everything is measured when first needed."""

    def __init__(
        self, reference: Callable[[Arguments], Outputs], inputs: Arguments, expected: Outputs, precision: str | None
    ) -> None:
        self._reference, self._inputs, self._expected = reference, inputs, expected
        self._declared = _ROUNDING.get(precision or "", 0.0)
        self._floats = [each for each in inputs.tensors().values() if each.is_floating_point() and each.numel()]

    def allowances(self, name: str) -> Iterator[Allowance]:
        """Ever better estimates. A result is right if it meets one."""
        expected = self._expected[name]
        exact, coarsest = self._exact[0][name].double(), self._exact[1]
        info = torch.finfo(expected.dtype)
        working = max(info.eps / 2, self._declared, min(coarsest, _ROUNDING["bf16"]))
        summed_in = min(working, _ROUNDING["fp32"])
        accumulated = summed_in * (_FAST_MATH_ROUNDINGS + math.sqrt(self.terms(name)))

        size = _finite(exact).abs()
        usual = _median(size)
        # exp(x) - 1 and its like are good to a rounding of their terms, not of their tiny result.
        mirrored = _finite(self._mirrored.get(name, size)).abs().clamp(max=self._largest_input)
        floor = _FAST_MATH_ROUNDINGS * summed_in * mirrored.clamp(min=usual) + info.tiny * info.eps
        floor += torch.finfo(torch.float64 if working < _ROUNDING["fp32"] else torch.float32).tiny  # flushed to zero
        torch_error = _finite(expected.double() - exact)
        may_overflow = exact.isfinite() & ~expected.double().isfinite()
        worst = WORST_UNITS + math.log2(exact.numel()) / 4  # the more elements, the unluckier the unluckiest
        typical = TYPICAL_UNITS + (WORST_UNITS - TYPICAL_UNITS) / math.sqrt(exact.numel())

        noise, squares, taken = max(working, _FINEST_NOISE), torch.zeros_like(exact), 0
        for samples in _SAMPLES:
            for sample in range(taken, samples):
                squares += _finite(self._disturbed(noise, sample).get(name, exact) - exact).square_()
            taken = samples
            scale = torch.hypot(size, _finite((squares / samples).sqrt_() / noise))
            rounded = working * scale
            if exact.numel() >= _TOO_MANY_TO_ALL_CANCEL:  # however ill-conditioned the case, zeros do not pass
                fair = usual if exact.numel() >= _ENOUGH_FOR_A_MEDIAN else float(size.max())
                rounded = rounded.minimum(size.clamp(min=fair) / 16).maximum(working * size)
            unit = torch.hypot(rounded + accumulated * scale + floor, torch_error)
            yield Allowance(exact, unit, worst, typical, info.max, may_overflow)

    def terms(self, name: str) -> int:
        """About how many input elements meet in one output element: up to _PROBES times too many."""
        exact, most = self._exact[0][name], 1
        for tensor, probed in self._probed:
            if name in probed:
                reached = int((probed[name].isnan() & ~exact.isnan()).count_nonzero())
                most = max(most, min(reached * tensor.numel() // exact.numel(), tensor.numel()))
            else:
                most = max(most, *tensor.shape, 1)
        return most

    def is_sum(self, name: str) -> bool:
        return self.terms(name) > 4 * _PROBES or any(name not in probed for _, probed in self._probed)

    @cached_property
    def _exact(self) -> tuple[Outputs, float]:
        """A reference that cannot run in float64 stands in for itself."""
        mode = _InFloat64()
        return {**self._expected, **self._run(lambda original, wide: wide, mode)}, mode.coarsest

    @cached_property
    def _mirrored(self) -> Outputs:
        return self._run(lambda original, wide: wide.neg_(), _InFloat64())

    @cached_property
    def _probed(self) -> list[tuple[torch.Tensor, Outputs]]:
        def with_nans(chosen: torch.Tensor) -> Outputs:
            def change(original: torch.Tensor, wide: torch.Tensor) -> torch.Tensor:
                if original is chosen:
                    wide = wide.contiguous()
                    for probe in range(_PROBES):  # spread by the golden ratio, over rows and columns alike
                        wide.view(-1)[int(probe * 0.618034 % 1 * wide.numel())] = torch.nan
                return wide

            return self._run(change, _InFloat64())

        return [(each, with_nans(each)) for each in self._floats]

    @cached_property
    def _largest_input(self) -> float:
        return max((float(_finite(each.double()).abs().max()) for each in self._floats), default=0.0)

    def _disturbed(self, noise: float, sample: int) -> Outputs:
        """The reference, with a random error the size of a rounding in each input and each intermediate."""
        generators: dict[torch.device, torch.Generator] = {}

        def disturb(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_floating_point():
                return tensor
            if tensor.device not in generators:
                generators[tensor.device] = torch.Generator(tensor.device).manual_seed(sample)
            factor = torch.empty_like(tensor).uniform_(1 - noise, 1 + noise, generator=generators[tensor.device])
            return factor.mul_(tensor)

        return self._run(lambda original, wide: disturb(wide), _InFloat64(disturb))

    def _run(self, change: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], mode: _InFloat64) -> Outputs:
        """Only the outputs that keep their shape, and none if the reference refuses such inputs."""
        arguments = self._inputs.changed(
            lambda x: change(x, x.detach().to(torch.float64, copy=True)) if x.is_floating_point() else x.clone()
        )
        try:
            with mode:
                outputs = self._reference(arguments)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return {}
        with suppress(KeyError):
            return {
                name: outputs[name].double() for name, x in self._expected.items() if outputs[name].shape == x.shape
            }
        return {}


def _finite(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.nan_to_num(0, 0, 0)


def _median(size: torch.Tensor) -> float:
    """Of a sample of the elements that are not zero."""
    sample = size.reshape(-1)[:: size.numel() // 4096 | 1]
    return float(_finite(sample.where(sample > 0, torch.nan).nanmedian()))
