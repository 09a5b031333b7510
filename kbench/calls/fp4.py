"""Converts between numbers and packed fp4, which holds two e2m1 values in a byte, the low nibble first.

torch can view and copy this dtype, and little else. On a GPU, a cast from or to it is a fatal device-side assert. So
all the work here is done on bytes.
"""

from itertools import pairwise

import torch

from ..model.microscaling import FP4_MAGNITUDES, shape_in_values

PACKED = torch.float4_e2m1fn_x2

_SIGN = 8  # of a code
_HALF_IN_E4M3 = 0x30


def unpacked(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the values of packed fp4 as fp8 e4m3, with twice the last dimension. Any other tensor is returned as is.

    For example, the byte 0xF1 gives [0.5, -6].
    """
    if tensor.dtype is not PACKED:
        return tensor
    pairs = tensor.view(torch.uint8)
    codes = torch.stack([pairs & 15, pairs >> 4], -1).reshape(shape_in_values(tuple(tensor.shape)))
    # Arithmetic, since a table would need a copy to the device and an index of four bytes for each value.
    # Both formats step through a binade evenly, e4m3 in four times as many steps. Codes 0 and 1 are subnormal.
    magnitudes = codes & 7
    unsigned = (magnitudes > 1) * magnitudes * 4 + magnitudes.clamp(max=1) * _HALF_IN_E4M3
    return (unsigned | ((codes & _SIGN) << 4)).view(torch.float8_e4m3fn)


def packed(values: torch.Tensor) -> torch.Tensor:
    """Rounds numbers to fp4, to nearest even and saturating, and packs each pair along the last dimension."""
    if not values.dim() or values.shape[-1] % 2:
        raise ValueError(
            f"fp4 packs pairs along the last dimension, which the shape {list(values.shape)} does not have"
        )
    values = values.to(torch.float64 if values.itemsize == 8 else torch.float32)
    sizes, codes = values.abs(), values.signbit().to(torch.uint8) * _SIGN
    for lower_code, (lower, upper) in enumerate(pairwise(FP4_MAGNITUDES)):
        midpoint = (lower + upper) / 2
        codes += sizes >= midpoint if lower_code % 2 else sizes > midpoint
    return (codes[..., ::2] | (codes[..., 1::2] << 4)).view(PACKED)
