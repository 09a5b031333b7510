"""Poisons what a kernel allocates, and puts it between guard bands."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from ..calls.dispatch import OperatorHook, is_new
from ..numerics.elements import LARGE
from . import bands
from .bands import BandedBuffer

POISONS = (0xFF, 0x7B)  # NaN or -1; then a huge number, which a maximum cannot ignore as it does NaN

UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
# A banded tensor lives until the call is over, so a loop of torch calls must not get bands without end.
_MOST_BANDED = {True: 256, False: 24}


class Allocations(OperatorHook):
    def __init__(self, poison: int, device: torch.device, most_bytes: int, synchronize: Callable[[], object]) -> None:
        """`synchronize` is called once the poison is on its way."""
        super().__init__()
        self._poison, self._device, self._bytes_left, self._synchronize = poison, device, most_bytes, synchronize
        self._counts: Counter[bool] = Counter()
        self.banded: list[BandedBuffer] = []

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made = operator(*args, **kwargs)
        if not is_new(made, args, kwargs) or made.device != self._device or made.is_neg() or made.is_conj():
            return made
        size, is_empty = made.untyped_storage().nbytes(), operator.overloadpacket.__name__ in UNINITIALISED
        memory = made.new_empty(0, dtype=torch.uint8).set_(made.untyped_storage())
        has_room = size <= self._bytes_left and (is_empty or made.numel() <= LARGE)  # or it would be there twice
        if has_room and self._counts[is_empty] < _MOST_BANDED[is_empty] and not made.storage_offset():
            form = made.dtype, made.shape, made.stride()
            if is_empty:
                del made, memory
            banded = BandedBuffer(size, self._device)
            banded.fill_bands(bands.noise(1000 + len(self.banded), self._device))
            self.banded.append(banded)
            self._counts[is_empty] += 1
            self._bytes_left -= size
            memory = banded.inside if is_empty else banded.inside.copy_(memory)
            made = banded.tensor(*form)
        if is_empty:
            memory.fill_(self._poison)
        self._synchronize()
        return made
