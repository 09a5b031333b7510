"""Finds the strictest `precision` under which a wrong result would pass, if its error looks like rounding at all."""

import torch

from ..calls.outputs import Outputs
from . import elements
from .allowance import ROUNDING
from .reference_outputs import Standard
from .structure import outputs_of_products, roundoff_of

_MAX_ERROR_IN_ROUNDINGS = 32  # in RMS: a precision that would have to explain more is not tried
_MIN_ERROR_IN_FP8_ROUNDINGS = 1 / 6  # one rounding gives about 1/4; most smaller faults would hide in fp8
_MIN_ELEMENTS = 32  # to tell rounding from another fault
# The upper quartile of normal errors is 1.15 times their RMS, and near 0 for a fault in a few elements. The median
# would not do, since an activation such as a leaky ReLU shrinks half of the errors.
_MIN_QUARTILE_OVER_RMS = 0.5
_MIN_RANDOM_SHARE = 0.5  # of the RMS error, that remains once a wrong scale is taken out


def passing_precisions(reference: Standard, got: Outputs, name: str, is_biased: bool) -> list[str]:
    """Returns the strictest precision under which all of `got` is right, or none. The output `name` is wrong now.

    fp16 and TF32 keep the same number of bits, so both may be returned.
    """
    leniency, declared = reference.leniency, reference.leniency.precision_of(name)
    actual, wanted = (elements.sample(each[name]).double() for each in (got, reference.outputs))
    compared = wanted.isfinite() & (wanted != 0)
    wanted, error = wanted[compared], (actual - wanted)[compared]
    relative = error.abs() / wanted.hypot(_rms(wanted))
    if not len(error) or not relative.quantile(0.75) >= _MIN_QUARTILE_OVER_RMS * _rms(relative) > 0:
        return []
    scale = float((error * wanted).sum() / wanted.square().sum())
    is_random = bool(_rms(error - scale * wanted) >= _MIN_RANDOM_SHARE * _rms(error))
    is_random = is_random and len(error) >= _MIN_ELEMENTS and not is_biased
    may_be_truncated = scale < 0 and name in outputs_of_products(reference.whole.terms[0].graph)
    allowed = max(roundoff_of(got[name].dtype), ROUNDING.get(declared or "", 0))

    def passes(precision: str) -> bool:
        roundoff, is_plausible = ROUNDING[precision], is_random or (precision == "tf32" and may_be_truncated)
        if precision == declared or roundoff < allowed or _rms(relative) > _MAX_ERROR_IN_ROUNDINGS * roundoff:
            return False
        if roundoff > ROUNDING["bf16"] and _rms(relative) < _MIN_ERROR_IN_FP8_ROUNDINGS * roundoff:
            return False
        return is_plausible and reference.accepts(got, leniency._replace(precision=precision))

    found = next(filter(passes, ROUNDING), None)
    if found == "fp16" and got[name].itemsize > 2 and passes("tf32"):
        return ["tf32", found]
    return [found] if found else []


def _rms(values: torch.Tensor) -> torch.Tensor:
    return values.square().mean().sqrt()
