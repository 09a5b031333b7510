"""Keeps a kernel's flush-to-zero from reaching the reference, which would then be wrong in the same way."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def with_subnormals() -> Iterator[None]:
    """Loading a library that was built with -ffast-math is enough to switch them off for the whole thread."""
    were_off = sys.float_info.min / 2 == 0
    if were_off:
        torch.set_flush_denormal(False)
    try:
        yield
    finally:
        if were_off:
            torch.set_flush_denormal(True)
