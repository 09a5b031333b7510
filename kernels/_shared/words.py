"""A kernel's arguments as 64-bit words, each with its value in this call and where to find it in another.

include/fast_path/plans.h computes the same values.
"""

import ctypes
import sys
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from .operands import Operand
from .sizes import Size


class Source(IntEnum):
    """Where in a call the value of a kernel argument comes from."""

    CONSTANT = 0
    SIZE = 1
    ADDRESS = 2
    REAL = 3  # the bits of a number, or of its real part
    IMAGINARY = 4


class Part(IntEnum):
    """What is passed of a value: all of it, one 32-bit half, or a constant for dividing by it."""

    WHOLE = 0
    LOW = 1
    HIGH = 2
    MULTIPLIER = 3  # with SHIFT, it stands in for dividing by the word (Granlund and Montgomery)
    SHIFT = 4


class Word(NamedTuple):
    """One 64-bit kernel parameter: its value in this call, and the recipe for computing it in another."""

    whole: int
    source: Source
    position: int = 0  # among the sizes, or the operands
    unit: int = 1
    part: Part = Part.WHOLE
    is_hidden: bool = False

    def value(self) -> int:
        value = self.whole
        if self.part in (Part.MULTIPLIER, Part.SHIFT):
            shift = (value - 1).bit_length()
            value = shift if self.part is Part.SHIFT else (((1 << shift) - value) << 32) // value + 1
        elif self.part is not Part.WHOLE:
            value = (value >> 32 if self.part is Part.HIGH else value) & 0xFFFFFFFF
        return _hide(value) if self.is_hidden else value


def word_of(size: Size, part: Part = Part.WHOLE) -> Word:
    if size.position is None:
        return Word(size.evaluate(), Source.CONSTANT, part=part)
    return Word(size.evaluate(), Source.SIZE, size.position, size.unit, part)


def as_words(position: int, operand: Operand | None, dtype: torch.dtype) -> list[Word]:
    """Returns the parameters that pass an operand: a tensor's address, a number's bits, or none if it is absent."""
    if operand is None:
        return []
    if isinstance(operand, torch.Tensor):
        return [Word(operand.data_ptr(), Source.ADDRESS, position)]
    real = Word(_bits(operand.real, dtype.to_real()), Source.REAL, position)
    return (
        [real, Word(_bits(operand.imag, dtype.to_real()), Source.IMAGINARY, position)] if dtype.is_complex else [real]
    )


def _bits(number: Any, dtype: torch.dtype) -> int:
    """Returns a number's bit pattern as an int64, an fp64, or an fp32 for any narrower float."""
    if not dtype.is_floating_point:
        return int(number)
    if dtype is torch.float64:
        return int.from_bytes(ctypes.c_double(number), sys.byteorder, signed=True)
    return int.from_bytes(ctypes.c_float(number), sys.byteorder, signed=True)


def _hide(value: int) -> int:
    """Encodes a value below 2^54 as an argument that Triton cannot specialise on.

    Triton compiles anew for an integer that is 1, a multiple of 16 or of another width, and inside a tuple
    `do_not_specialize` does not stop it. The result is always odd and always 64 bits wide.
    """
    # A shift of 1 would make `reveal_number` shift by 31, which the ptxas of CUDA 12.8 can miscompile.
    return 1 << 62 | value << 8 | 1
