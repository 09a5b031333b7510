"""Hashes a tensor's memory on the device where it lies."""

import hashlib
from functools import cache

import torch

_ROW_WORDS = 2**12  # of 32 bits, which are reduced to one sum
_ROWS_AT_ONCE = {"cpu": 2**6, "cuda": 2**11}  # their products fit a CPU's L2, and hide a GPU's launches


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    """Returns a whole storage as a flat tensor of bytes."""
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def checksum(storage: torch.UntypedStorage) -> bytes:
    """Returns a hash of a storage's bytes.

    Each row of 32-bit words is reduced to a sum with random 64-bit weights, so that little has to leave a GPU.
    """
    data, row_bytes = bytes_of(storage), 4 * _ROW_WORDS
    whole = len(data) - len(data) % row_bytes
    digest = hashlib.sha256(data[whole:].cpu().numpy().tobytes())
    if whole:
        blocks = data[:whole].view(torch.int32).view(-1, _ROW_WORDS).split(_ROWS_AT_ONCE[data.device.type])
        weights = _weights().to(data.device)
        digest.update(torch.cat([each.long().mul_(weights).sum(1) for each in blocks]).cpu().numpy().tobytes())
    return digest.digest()


@cache
def _weights() -> torch.Tensor:
    generator = torch.Generator("cpu").manual_seed(0)
    return torch.randint(2**62, (_ROW_WORDS,), device="cpu", generator=generator) | 1
