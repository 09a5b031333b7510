"""Which tensor a pointer belongs to, and which bytes are that tensor's.

The top bits of a pointer hold the number of the argument that it came from. Arithmetic keeps them, so an access is
checked against its own tensor, even where it lands in another.
"""

import gc
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._compat.triton.interpreter import reinterpreted_base
from ...calls.dispatch import PLAIN_TYPES, span

_TAG_SHIFT_BITS = 54  # addresses have 47 bits, so a stray offset of up to about 2**53 bytes leaves the tag intact
_MADE_UP_ADDRESS = 2**46  # of a tensor with no storage: the middle of the address space
# An untagged pointer is blamed on a storage if it is past its end by less than the storage's size and one page.
_PAGE_BYTES = 4096


class Storage(NamedTuple):
    """The address and the size in bytes of a tensor's storage."""

    address: int
    size: int


class Region:
    """The memory that one pointer may reach: from a tensor's first element to its last."""

    def __init__(self, name: str, tensor: torch.Tensor, tag: int = 0) -> None:
        self.name, self.itemsize, self.has_storage = name, tensor.itemsize, not _is_meta(tensor)
        self._tensor = tensor  # which must outlive the launch
        storage = tensor.untyped_storage()
        self.storage = Storage(storage.data_ptr() if self.has_storage else _MADE_UP_ADDRESS, storage.nbytes())
        self.start_in_storage = int(tensor.storage_offset()) * self.itemsize
        self.pointer = (tag << _TAG_SHIFT_BITS) + self.storage.address + self.start_in_storage
        dims = sorted((stride, size) for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1)
        self._dims = [(stride, size) for stride, size in dims if stride]
        self.elements = span(tensor)
        self.size = self.elements * self.itemsize

    def outside(self, offsets: Any, width: int) -> Any:
        """Returns the mask of accesses, of `width` bytes at byte `offsets`, that are out of bounds."""
        return (offsets < 0) | (offsets > self.size - width)

    def in_gaps(self, offsets: Any, width: int) -> Any:
        """Returns the mask of in-bounds accesses that hit a gap between a view's elements, or None if it has none."""
        if not self._has_gaps:
            return None
        rest = (offsets[:, None] + np.arange(0, width, self.itemsize)) // self.itemsize
        between = np.zeros(rest.shape, bool)
        for stride, size in reversed(self._dims):
            index, rest = np.divmod(rest, stride)
            between |= index >= size
        return (between | (rest != 0)).any(-1)

    @cached_property
    def _has_gaps(self) -> bool:
        """Whether the strides skip memory. A view whose rows overlap or interleave counts as having no gaps."""
        reach, has_gaps = 1, False
        for stride, size in self._dims:
            if stride < reach:
                return False
            has_gaps |= stride > reach
            reach += (size - 1) * stride
        return has_gaps


class Memory:
    """The tensor arguments of one launch, with the tagged pointer that the kernel gets for each."""

    def __init__(self) -> None:
        self.arguments: list[Region] = []

    def pointer_to(self, name: str, argument: Any) -> int:
        """Registers a tensor argument, and returns its address with its number in the top bits."""
        tensor, shift = argument, 0
        if not isinstance(argument, torch.Tensor):  # anything with `data_ptr` may be passed
            tensor, shift = _tensor_behind(argument)
            if tensor is None:
                return int(argument.data_ptr())
        self.arguments.append(region := Region(name, tensor, len(self.arguments) + 1))
        return region.pointer + shift

    def are_arguments(self, pointers: Any) -> bool:
        """Whether every pointer derives from a tensor argument, and none was made from an integer."""
        return bool(_tag(pointers.view(np.int64)).all())

    def regions_of(self, pointers: Any) -> Iterator[tuple[Region | None, Any]]:
        """Yields each region that the pointers belong to, with the index of its lanes. A wild pointer has None."""
        first, last = _tag(int(pointers.min())), _tag(int(pointers.max()))
        if first == last and 0 < first <= len(self.arguments):
            yield self.arguments[first - 1], slice(None)
            return
        tags = _tag(pointers)
        for tag in np.unique(tags):
            lanes = np.flatnonzero(tags == tag)
            if tag:
                yield self.arguments[tag - 1] if 0 < tag <= len(self.arguments) else None, lanes
            else:
                yield from self._regions_by_address(pointers, lanes)

    def _regions_by_address(self, pointers: Any, lanes: Any) -> Iterator[tuple[Region | None, Any]]:
        """Yields the live storage that each untagged pointer points into, with its lanes, as for a pointer table."""
        starts, regions = self._live_storages
        places = np.searchsorted(starts, pointers[lanes], "right") - 1
        for place in np.unique(places):
            region, among = regions[place], lanes[places == place]
            is_near = (place >= 0) & (pointers[among] < region.pointer + 2 * region.size + _PAGE_BYTES)
            if is_near.any():
                yield region, among[is_near]
            if not is_near.all():
                yield None, among[~is_near]

    @cached_property
    def _live_storages(self) -> tuple[Any, list[Region]]:
        """The sorted start addresses of all CPU tensors' storages in this process, and a region for each."""
        names = {each.storage.address: each.name for each in self.arguments}
        regions: dict[int, Region] = {}
        for each in gc.get_objects():
            if type(each) in PLAIN_TYPES and each.layout is torch.strided and each.is_cpu and each.numel():
                whole = Region(names.get(each.untyped_storage().data_ptr(), ""), _whole_storage(each))
                regions[whole.pointer] = max(regions.get(whole.pointer, whole), whole, key=lambda x: x.size)
        # A tensor between guard bands lies inside a larger storage. It starts later, so a search finds it first.
        return np.array(sorted(regions) or [0]), [regions[each] for each in sorted(regions)] or [_NOWHERE]


def untagged(pointers: Any) -> Any:
    """Returns the real addresses of tagged pointers."""
    return pointers - (_tag(pointers) << _TAG_SHIFT_BITS)


def _tag(pointers: Any) -> Any:
    """Returns the number of the argument that each pointer derives from, or 0 for an untagged pointer."""
    return (pointers + (1 << _TAG_SHIFT_BITS - 1)) >> _TAG_SHIFT_BITS


def _is_meta(tensor: torch.Tensor) -> bool:
    return tensor.untyped_storage().device.type == "meta"


def _whole_storage(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def _tensor_behind(wrapper: Any) -> tuple[torch.Tensor | None, int]:
    """Returns the tensor inside an object that has a `data_ptr`, and the byte offset at which that points.

    A wrapper that shifts a tensor has strides of its own, so it is given the whole storage.
    """
    if isinstance(base := reinterpreted_base(wrapper), torch.Tensor):
        return base, 0
    for each in getattr(wrapper, "__dict__", {}).values():
        if isinstance(each, torch.Tensor):
            whole = _whole_storage(each)
            if 0 <= (shift := wrapper.data_ptr() - whole.data_ptr()) <= whole.nbytes:
                return whole, shift
    return None, 0


_NOWHERE = Region("", torch.empty(0))
