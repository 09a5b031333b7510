"""Comparing two tensors of one shape and dtype, element by element."""

import ctypes
import math

import numpy as np
import torch

_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHUNK = 2**22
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


def describe(mask: torch.Tensor, got: torch.Tensor, expected: torch.Tensor) -> str:
    index = _first_index(mask)
    ours, theirs = (each.view(torch.uint8) if each.dtype is torch.bool else each for each in (got, expected))
    if got.dtype is torch.bool and int(ours[index]) < 2:  # any other byte would be shown as True too
        ours, theirs = got, expected
    verb = "differs" if (counted := count(mask)).startswith("1 ") else "differ"
    return f"{counted} {verb}; {first(mask)}: got {ours[index].item()!r}, expected {theirs[index].item()!r}"


def how_many(mask: torch.Tensor) -> int:
    return sum(int(chunk.count_nonzero()) for chunk in mask.reshape(-1).split(_CHUNK))


def count(mask: torch.Tensor) -> str:
    return f"{how_many(mask):,} of {mask.numel():,} elements"


def first(mask: torch.Tensor) -> str:
    return f"first at {list(_first_index(mask))}"


def _first_index(mask: torch.Tensor) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(int(mask.reshape(-1).view(torch.uint8).argmax()), mask.shape)))


def largest_difference(got: torch.Tensor, expected: torch.Tensor) -> float:
    """Over the elements at which both are finite."""
    chunks = zip(got.reshape(-1).split(_CHUNK), expected.reshape(-1).split(_CHUNK), strict=True)
    return max(float((a.double() - b.double()).abs().nan_to_num(0, 0).max()) for a, b in chunks)


def are_neighbours(got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether floats are finite and within a last bit or two of each other, which any tolerance allows."""
    if got.itemsize == 1:
        return False
    steps = 1 if got.itemsize == 2 else 4
    ours, theirs = bits(got), bits(expected)
    near = (ours.maximum(theirs) - ours.minimum(theirs) <= steps) & ((ours < 0) == (theirs < 0))
    return bool(((ours == theirs) | (near & got.isfinite() & expected.isfinite())).all())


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
