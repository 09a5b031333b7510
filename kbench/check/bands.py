"""Memory between two guard bands, which show a stray write and make a stray read give a wrong result."""

from functools import cache

import torch

from ..numerics.elements import same_bits

# Multiples of 512, so that what lies between is aligned as the allocator would have it.
BEFORE, AFTER = 4096, 65536
_NOISE_STARTS = 4096


class BandedBuffer:
    def __init__(self, size: int, device: torch.device) -> None:
        whole = torch.empty(BEFORE + size + AFTER, dtype=torch.uint8, device=device)
        self.inside = whole[BEFORE : BEFORE + size]
        self._bands = whole[:BEFORE], whole[BEFORE + size :]
        # A storage of its own, so that a tensor in it starts at offset 0 like any other.
        self._storage: torch.UntypedStorage = whole.untyped_storage()[BEFORE : BEFORE + size]

    def tensor(self, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
        return self.inside.new_empty(0, dtype=dtype).set_(self._storage, 0, shape, strides)

    def fill_bands(self, pattern: torch.Tensor) -> None:
        self._pattern = pattern
        self._bands[0].copy_(pattern[:BEFORE])
        self._bands[1].copy_(pattern[BEFORE:])

    def holds(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage().data_ptr() == self._storage.data_ptr()

    def damage(self) -> "Damage | None":
        before, after = self._bands
        if same_bits(before, self._pattern[:BEFORE]) and same_bits(after, self._pattern[BEFORE:]):
            return None
        return Damage((torch.cat(self._bands) != self._pattern).nonzero().flatten().cpu())


class Damage:
    def __init__(self, places: torch.Tensor) -> None:
        first, last = int(places[0]), int(places[-1])
        reach, side = (last - BEFORE + 1, "past the end") if last >= BEFORE else (BEFORE - first, "before the start")
        self.words = f"wrote up to {reach:,} byte{'s' * (reach > 1)} {side} of"
        self.may_go_further = first < 64 or last >= BEFORE + AFTER - 64


@cache
def uniform(byte: int, device: torch.device) -> torch.Tensor:
    return torch.full((BEFORE + AFTER,), byte, dtype=torch.uint8, device=device)


def noise(index: int, device: torch.device) -> torch.Tensor:
    """Another for each index, so that a kernel that copies one band over the next still changes it."""
    return _noise(device)[index % _NOISE_STARTS :][: BEFORE + AFTER]


@cache
def _noise(device: torch.device) -> torch.Tensor:
    size = (BEFORE + AFTER + _NOISE_STARTS,)
    generator = torch.Generator("cpu").manual_seed(0)
    return torch.randint(1, 255, size, dtype=torch.uint8, device="cpu", generator=generator).to(device)
