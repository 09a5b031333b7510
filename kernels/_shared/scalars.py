"""Python numbers, read and cast the way torch reads and casts them."""

import ctypes
import math
import struct
from typing import Any

import numpy as np
import torch

from .._compat.torch_version import ROUNDS_FP64_ONCE

Real = int | float
Number = Real | complex

_FLOAT16_OVERFLOW = 65520.0  # halfway between the largest fp16 and the next power of two
_FLOAT64_DIGITS = 53


def as_number(value: object, name: str, expected: str = "a number") -> Number:
    return complex(value) if isinstance(value, (complex, np.complexfloating)) else as_real(value, name, expected)


def as_real(value: Any, name: str, expected: str = "a number") -> Real:
    """Returns a plain int, bool or float for whatever torch takes as a real scalar. A symbolic one is unchanged."""
    if isinstance(value, (int, np.integer)):
        number = value if isinstance(value, bool) else int(value)
        if not -(2**63) <= number < 2**64:
            raise OverflowError(f"{name} does not fit in 64 bits")
        return number
    if isinstance(value, (float, np.floating, np.bool_)):  # torch reads NumPy's bool as a float
        return float(value)
    if isinstance(value, (complex, np.complexfloating)):
        raise NotImplementedError(f"{name} is complex; this kernel takes real numbers only")
    if isinstance(value, (torch.SymInt, torch.SymFloat)):
        return value  # type: ignore[return-value]
    raise TypeError(f"{name} must be {expected}, not {type(value).__name__}")


def wrap(value: int, bits: int) -> int:
    """Returns the signed integer of that many bits which has the same low bits as `value`."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def cast(value: Any, dtype: torch.dtype) -> Number:
    """Returns a number rounded to `dtype` as torch does it. Integers wrap and come back signed."""
    if dtype.is_complex:
        return complex(cast(value.real, dtype.to_real()), cast(value.imag, dtype.to_real()))
    if not dtype.is_floating_point:
        return wrap(int(value), 8 * dtype.itemsize)
    if dtype is torch.float64:
        return float(value)
    single = ctypes.c_float(_round_to_odd(value) if isinstance(value, int) else value).value
    if dtype is torch.float32 or not math.isfinite(single):
        return single
    if ROUNDS_FP64_ONCE and isinstance(value, float) and single != value:
        single = _odd_neighbour(single, value)
    return _to_float16(single) if dtype is torch.float16 else _to_bfloat16(single)


def fits(value: Any, dtype: torch.dtype) -> bool:
    """Whether a scalar passes torch's range check for `dtype`, which lets an unsigned type take negative values."""
    if dtype.is_complex:
        return fits(value.real, dtype.to_real()) and fits(value.imag, dtype.to_real())
    if dtype.is_floating_point:
        return not math.isfinite(value) or abs(value) <= torch.finfo(dtype).max
    limits = torch.iinfo(dtype)
    return bool((limits.min or -limits.max) <= value <= limits.max)


def _round_to_odd(value: int) -> float:
    """Returns a float64 that rounds to the same fp32 as the integer itself. `float()` would round twice."""
    excess = max(value.bit_length() - _FLOAT64_DIGITS, 0)
    kept, dropped = divmod(abs(value), 1 << excess)
    return math.copysign((kept | bool(dropped)) << excess, value)


def _odd_neighbour(single: float, value: float) -> float:
    """Rounds `value` to odd in fp32, given its nearest fp32, so that a second rounding sees no false tie."""
    return _from_bits(_to_bits(single) - (abs(single) > abs(value)) | 1)


def _to_float16(single: float) -> float:
    if abs(single) >= _FLOAT16_OVERFLOW:
        return math.copysign(math.inf, single)
    return float(struct.unpack("e", struct.pack("e", single))[0])


def _to_bfloat16(single: float) -> float:
    bits = _to_bits(single)
    return _from_bits((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000)


def _to_bits(single: float) -> int:
    return int(struct.unpack("I", struct.pack("f", single))[0])


def _from_bits(bits: int) -> float:
    return float(struct.unpack("f", struct.pack("I", bits))[0])
