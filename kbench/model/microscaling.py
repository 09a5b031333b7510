"""The values that a table may ask of the two microscaling dtypes, packed fp4 and e8m0 scales.

An element of fp4_e2m1 is a byte that holds two values, the low nibble first. An e8m0 byte e stands for 2^(e - 127),
and 255 for NaN, so that dtype has no zero and no sign.
"""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

from . import nested
from .dtypes import E8M0, FP4
from .layouts import Shape
from .values import Between, Mask

FP4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)  # by code; 8 more is the negative
E8M0_EXPONENTS = range(-127, 128)

# Any other kind would round to one value nearly everywhere, or needs a sign that e8m0 lacks.
_KINDS = {
    FP4: ("normal", "large", "uniform", "log-normal", "range", "special", "subnormal"),
    E8M0: ("normal", "large", "small", "log-normal", "range", "special"),
}


def shape_in_values(shape: Shape) -> Shape:
    """Returns the shape of a packed fp4 tensor's values, whose last dimension is twice that of its bytes."""
    return (*shape[:-1], 2 * math.prod(shape[-1:]))


def exponents_between(bounds: Between) -> list[int]:
    """Returns the exponents of the e8m0 values from `bounds.low` to `bounds.high`, both included."""
    return [each for each in E8M0_EXPONENTS if bounds.low <= 2.0**each <= bounds.high]


def require_possible_values(dtype: str, shape: Shape, values: object, scale: float) -> None:
    """Raises ValueError if a tensor of fp4 or e8m0 cannot hold what a table asks for."""
    if isinstance(values, str):
        if values not in _KINDS[dtype]:
            raise ValueError(f"{dtype} cannot hold {values} values; choose from {', '.join(_KINDS[dtype])}")
    elif isinstance(values, Sequence | Real):
        _require_listed(dtype, shape, list(values) if isinstance(values, range) else nested.leaves(values))
    elif dtype == FP4:
        if isinstance(values, Between) and max(-values.low, values.high) * abs(scale) > FP4_MAGNITUDES[-1]:
            raise ValueError(f"{FP4} holds values from -6 to 6, and not {values}")
    elif isinstance(values, Mask) or (
        isinstance(values, Between) and (values.low <= 0 or not exponents_between(values))
    ):
        raise ValueError(f"{E8M0} holds only positive powers of two, and not {values}")
    if dtype == E8M0 and scale <= 0:
        raise ValueError(f"{E8M0} has no sign and no zero, so its scale must be positive, unlike {scale}")


def _require_listed(dtype: str, shape: Shape, listed: Sequence[Any]) -> None:
    """Refuses a listed value that would have to be rounded, since it is most likely a code or a byte."""
    if dtype == FP4 and len(listed) != (count := math.prod(shape_in_values(shape))):
        raise ValueError(f"{FP4} has two values in each element, so list {count} of them, not {len(listed)}")
    for each in listed:
        if dtype == FP4 and not (isinstance(each, Real) and abs(each) in FP4_MAGNITUDES):
            raise ValueError(f"{FP4} has no value {each!r}; it holds ±0, 0.5, 1, 1.5, 2, 3, 4 and 6")
        if dtype == E8M0 and not (isinstance(each, Real) and _is_e8m0(float(each))):
            raise ValueError(f"{E8M0} has no value {each!r}; list the powers of two themselves, not their exponents")


def _is_e8m0(value: float) -> bool:
    fraction, exponent = math.frexp(value)
    return math.isnan(value) or (fraction == 0.5 and exponent - 1 in E8M0_EXPONENTS)
