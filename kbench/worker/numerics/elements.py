"""Comparing two tensors of one shape and dtype, element by element."""

import ctypes
import math

import numpy as np
import torch

from ...model.outcome import WrongElements

_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHUNK = 2**22
_SAMPLED = 4096  # elements
_HARMLESS_LEAD = 1 / 32  # of the elements: a bias of less than a sixteenth of a rounding
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.detach().resolve_neg().view(_WORDS[tensor.itemsize])


def same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    left, right = bits(left), bits(right)
    if left.is_cpu and right.is_cpu and left.shape == right.shape and left.is_contiguous() and right.is_contiguous():
        return not _memcmp(left.data_ptr(), right.data_ptr(), left.nbytes)  # ten times as fast as torch.equal
    return torch.equal(left, right)


def differing(got: torch.Tensor, expected: torch.Tensor) -> torch.Tensor | None:
    """Where the bits differ, or None. Every NaN equals every other; -0 does not equal 0."""
    if same_bits(got, expected):
        return None
    mask = bits(got) != bits(expected)
    if got.is_floating_point():
        mask &= ~(got.isnan() & expected.isnan())
    return mask if mask.any() else None


def is_constant(tensor: torch.Tensor) -> bool:
    return differing(tensor, tensor.flatten()[0].expand_as(tensor)) is None


def summarise(mask: torch.Tensor, got: torch.Tensor, expected: torch.Tensor, output: str = "") -> WrongElements:
    first = tuple(map(int, np.unravel_index(int(mask.reshape(-1).view(torch.uint8).argmax()), mask.shape)))
    if got.dtype is torch.bool and int(got.view(torch.uint8)[first]) > 1:  # it would be shown as True
        got, expected = got.view(torch.uint8), expected.view(torch.uint8)
    return WrongElements(how_many(mask), mask.numel(), first, got[first].item(), expected[first].item(), output)


def sample(tensor: torch.Tensor) -> torch.Tensor:
    """At an odd step, which lines up with no row whose length is a power of two."""
    return tensor.reshape(-1)[:: tensor.numel() // _SAMPLED | 1]


def how_many(mask: torch.Tensor) -> int:
    return sum(int(chunk.count_nonzero()) for chunk in mask.reshape(-1).split(_CHUNK))


def largest_difference(got: torch.Tensor, expected: torch.Tensor) -> float:
    """Over the elements at which both are finite."""
    chunks = zip(got.reshape(-1).split(_CHUNK), expected.reshape(-1).split(_CHUNK), strict=True)
    return max(float((a.double() - b.double()).abs().nan_to_num(0, 0).max()) for a, b in chunks)


def are_neighbours(got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether floats are finite and within a last bit or two of each other."""
    if got.itemsize == 1:
        return False
    steps = 1 if got.itemsize == 2 else 4
    actual, wanted = bits(got), bits(expected)
    near = (actual.maximum(wanted) - actual.minimum(wanted) <= steps) & ((actual < 0) == (wanted < 0))
    return bool(((actual == wanted) | (near & got.isfinite() & expected.isfinite())).all())


def may_lean(got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether 16-bit neighbours lie on one side more often than chance has it, in size or in value."""
    if got.itemsize != 2:
        return False
    actual, wanted = bits(got), bits(expected)
    different, moving = how_many(actual != wanted), how_many(wanted != 0)
    leads = (abs(2 * how_many(above) - different) for above in (actual > wanted, got > expected))
    return max(leads) > max(3 * math.sqrt(different), moving * _HARMLESS_LEAD)


def identical(left: dict[str, torch.Tensor], right: dict[str, torch.Tensor]) -> bool:
    return all(differing(each, right[name]) is None for name, each in left.items())


def distinct_bytes(tensor: torch.Tensor) -> int:
    sizes = (size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return math.prod(sizes) * tensor.itemsize


def poison_word(tensor: torch.Tensor, byte: int) -> int:
    """The bits of an element that holds `byte` throughout."""
    return int.from_bytes(bytes([byte]) * tensor.itemsize, "little", signed=True)


def poison(tensor: torch.Tensor, byte: int) -> None:
    words = bits(tensor)
    words.fill_(poison_word(words, byte))
