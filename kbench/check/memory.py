"""Guard bands around a buffer, and poison in what a kernel allocates.

A band shows an out-of-bounds write, and makes an out-of-bounds read give a wrong result. Poison does so for an element
that is never written.
"""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from .._compat.dispatch import is_tracing
from ..calls.cuda_graphs import is_capturing
from ..calls.dispatch import UNINITIALISED, OperatorHook, is_new, storage_bytes
from ..numerics.elements import LARGE, same_bits

# Multiples of 512, so that what lies between is aligned as the allocator would have it.
BAND_BYTES_BEFORE, BAND_BYTES_AFTER = 4096, 65536
_BAND_BYTES = BAND_BYTES_BEFORE + BAND_BYTES_AFTER
_NOISE_PATTERNS = 4096  # more than the buffers of any one call

POISONS = (0xFF, 0x7B)  # NaN or -1; then a huge number, which a maximum cannot ignore as it does NaN

# A banded tensor lives until the call is over, so a loop of torch calls must not get bands without end.
_MAX_BANDED = {True: 256, False: 24}  # tensors in a call, by whether they are uninitialised


class BandedBuffer:
    """Memory of `size` bytes between two guard bands."""

    def __init__(self, size: int, device: torch.device) -> None:
        whole = torch.empty(BAND_BYTES_BEFORE + size + BAND_BYTES_AFTER, dtype=torch.uint8, device=device)
        self.inside = whole[BAND_BYTES_BEFORE : BAND_BYTES_BEFORE + size]
        self._bands = whole[:BAND_BYTES_BEFORE], whole[BAND_BYTES_BEFORE + size :]
        # A storage of its own, so that a tensor in it starts at offset 0 like any other.
        self._storage: torch.UntypedStorage = whole.untyped_storage()[BAND_BYTES_BEFORE : BAND_BYTES_BEFORE + size]

    def tensor(self, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
        """Returns a tensor over the memory between the bands."""
        return self.inside.new_empty(0, dtype=dtype).set_(self._storage, 0, shape, strides)

    def fill_bands(self, pattern: torch.Tensor) -> None:
        self._pattern = pattern
        self._bands[0].copy_(pattern[:BAND_BYTES_BEFORE])
        self._bands[1].copy_(pattern[BAND_BYTES_BEFORE:])

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() == self._storage.data_ptr()

    def changed_band_bytes(self) -> torch.Tensor | None:
        """Returns the offsets of the changed bytes in the two bands laid end to end, or None if both are intact."""
        before, after = self._bands
        if same_bits(before, self._pattern[:BAND_BYTES_BEFORE]) and same_bits(after, self._pattern[BAND_BYTES_BEFORE:]):
            return None
        return (torch.cat(self._bands) != self._pattern).nonzero().flatten().cpu()


@cache
def uniform_bands(byte: int, device: torch.device) -> torch.Tensor:
    return torch.full((_BAND_BYTES,), byte, dtype=torch.uint8, device=device)


def noisy_bands(index: int, device: torch.device) -> torch.Tensor:
    """Returns random bytes that differ for each index, so that copying one band over the next still changes it."""
    return _noise(device)[index % _NOISE_PATTERNS :][:_BAND_BYTES]


@cache
def _noise(device: torch.device) -> torch.Tensor:
    size, generator = (_BAND_BYTES + _NOISE_PATTERNS,), torch.Generator("cpu").manual_seed(0)
    return torch.randint(1, 255, size, dtype=torch.uint8, device="cpu", generator=generator).to(device)


class Allocations(OperatorHook):
    """A dispatch mode that moves each new tensor between guard bands, and fills an uninitialised one with poison.

    It sees only memory from torch's dispatcher. In any other, fresh values still reveal an unwritten element. It leaves
    alone what a kernel allocates while it captures a CUDA graph, which would replay the bands and the poison for ever.
    """

    def __init__(self, poison: int, device: torch.device, max_bytes: int, synchronize: Callable[[], object]) -> None:
        """Takes the byte to poison with, the limit on banded memory, and a function to call after each allocation."""
        super().__init__()
        self._poison, self._device, self._bytes_left, self._synchronize = poison, device, max_bytes, synchronize
        self._counts: Counter[bool] = Counter()
        self.banded: list[BandedBuffer] = []

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.guarded(operator(*args, **kwargs), operator, args, kwargs)

    def guarded(self, made: Any, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns what a call has `made`, with bands and poison if it is a new tensor."""
        if not is_new(made, args, kwargs) or made.device != self._device or made.is_neg() or made.is_conj():
            return made
        if is_capturing(self._device) or is_tracing():
            return made
        size, is_empty = made.untyped_storage().nbytes(), operator.overloadpacket.__name__ in UNINITIALISED
        memory = storage_bytes(made)
        has_room = size <= self._bytes_left and (is_empty or made.numel() <= LARGE)  # or it would be there twice
        if has_room and self._counts[is_empty] < _MAX_BANDED[is_empty] and not made.storage_offset():
            form = made.dtype, made.shape, made.stride()
            if is_empty:
                del made, memory
            banded = BandedBuffer(size, self._device)
            banded.fill_bands(noisy_bands(1000 + len(self.banded), self._device))
            self.banded.append(banded)
            self._counts[is_empty] += 1
            self._bytes_left -= size
            memory = banded.inside if is_empty else banded.inside.copy_(memory)
            made = banded.tensor(*form)
        if is_empty:
            memory.fill_(self._poison)
        self._synchronize()
        return made
