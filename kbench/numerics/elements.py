"""Comparing two tensors of one shape and dtype, element by element, and a large one window by window."""

import ctypes
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import torch

from ..calls.dispatch import bits as bits
from ..calls.dispatch import holds_floats
from ..calls.fp4 import PACKED

Window = tuple[slice, ...]

LARGE = 2**23  # elements of a tensor that is never copied or widened as a whole
WINDOW = LARGE // 2

_WIDE_WINDOW = 8 * WINDOW  # for work that needs a byte or two for each element
_MAX_WINDOWS = 256  # judging one takes 60 times the memory of its bf16, and hundreds of launches
_SAMPLED = 4096  # elements
_HARMLESS_LEAD = 1 / 32  # of the elements: a bias of less than a sixteenth of a rounding
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.CDLL(None))
)


def window_within(total: int) -> int:
    """The elements to work on at once in float64."""
    return max(WINDOW, math.ceil(total / _MAX_WINDOWS))


def windows(shape: Sequence[int], most: int = 0) -> Iterator[Window]:
    """Parts of at most so many elements, in order. Each keeps every dimension."""
    most = most or WINDOW
    if math.prod(shape) <= most:
        yield ()
        return
    dim = next(dim for dim in range(len(shape)) if math.prod(shape[dim + 1 :]) <= most)
    count = math.ceil(shape[dim] / (most // math.prod(shape[dim + 1 :])))
    for *outer, part in itertools.product(*map(range, shape[:dim]), range(count)):
        along = slice(part * shape[dim] // count, (part + 1) * shape[dim] // count)
        yield *(slice(index, index + 1) for index in outer), along


def same_bits(left: torch.Tensor, right: torch.Tensor) -> bool:
    left, right = bits(left), bits(right)
    if left.shape != right.shape:
        return False
    if left.is_cpu and right.is_cpu and left.is_contiguous() and right.is_contiguous():
        return not _memcmp(left.data_ptr(), right.data_ptr(), left.nbytes)  # ten times as fast as torch.equal
    return all(torch.equal(left[each], right[each]) for each in windows(left.shape, _WIDE_WINDOW))


def differing(got: torch.Tensor, expected: torch.Tensor) -> torch.Tensor | None:
    """Where the bits differ, or None. Every NaN equals every other; -0 does not equal 0."""
    if same_bits(got, expected):
        return None
    mask = torch.empty(got.shape, dtype=torch.bool, device=got.device)
    for each in windows(got.shape, _WIDE_WINDOW):
        mask[each] = _differs(got[each], expected[each])
    return mask if mask.any() else None


def count_differing(got: torch.Tensor, expected: torch.Tensor) -> int:
    return sum(int(_differs(got[each], expected[each]).count_nonzero()) for each in windows(got.shape))


def _differs(got: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    mask = bits(got) != bits(expected)
    if got.is_complex():
        mask = mask.any(-1)
    has_nans = holds_floats(got) and got.dtype is not PACKED
    return mask & ~(got.isnan() & expected.isnan()) if has_nans else mask


def digests(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Returns copies of small tensors and checksums of large ones, to test later whether others are identical."""
    return {name: _digest(each) for name, each in tensors.items()}


def _digest(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.numel() <= LARGE:
        return tensor.clone()
    parts = list(windows(tensor.shape))
    sums = torch.empty(len(parts), dtype=torch.int64, device=tensor.device)
    products = torch.empty(WINDOW, dtype=torch.int64, device=tensor.device)  # once, or a CPU's heap grows with each
    for index, each in enumerate(parts):
        words = products[: tensor[each].numel()].view(tensor[each].shape).copy_(bits(tensor[each]))
        words = words.masked_fill_(tensor[each].isnan(), -1).view(-1)
        sums[index] = words.mul_(_weights(WINDOW, tensor.device)[: len(words)]).sum()
    return sums


@cache
def _weights(count: int, device: torch.device) -> torch.Tensor:
    generator = torch.Generator("cpu").manual_seed(0)
    return (torch.randint(2**62, (count,), device="cpu", generator=generator) | 1).to(device)


def is_constant(tensor: torch.Tensor) -> bool:
    return differing(tensor, tensor[(0,) * tensor.dim()].expand_as(tensor)) is None


def is_zero(tensor: torch.Tensor) -> bool:
    return not any(tensor[each].any() for each in windows(tensor.shape, _WIDE_WINDOW))


def sample(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a few thousand elements, at an odd stride so that they line up with no power-of-two row."""
    return tensor.reshape(-1)[:: tensor.numel() // _SAMPLED | 1]


def how_many(mask: torch.Tensor) -> int:
    return sum(int(mask[each].count_nonzero()) for each in windows(mask.shape))


def largest_difference(got: torch.Tensor, expected: torch.Tensor) -> float:
    """Returns the largest absolute difference among the elements at which both tensors are finite."""
    gaps = (got[each].double() - expected[each].double() for each in windows(got.shape))
    return max(float(each.abs_().nan_to_num_(0, 0).max()) for each in gaps)


def are_neighbours(got: torch.Tensor, expected: torch.Tensor) -> bool:
    """Whether floats are finite and within 1 ULP of each other in 16 bits, or 4 in wider dtypes."""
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


def stored_bytes(tensors: Iterable[torch.Tensor]) -> int:
    """Returns the size of some tensors. One that is there twice, as a written and returned argument is, counts once."""
    return sum(size for _, size in {(each.data_ptr(), distinct_bytes(each)) for each in tensors})


def poison_word(tensor: torch.Tensor, byte: int) -> int:
    """The bits of an element that holds `byte` throughout."""
    return int.from_bytes(bytes([byte]) * tensor.itemsize, "little", signed=True)


def poison(tensor: torch.Tensor, byte: int) -> None:
    words = bits(tensor)
    words.fill_(poison_word(words, byte))
