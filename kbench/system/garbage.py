"""Python's garbage collector, which would disturb a timing and slow the making of a large graph."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_gc() -> Iterator[None]:
    """Turns Python's garbage collector off inside the block."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collecting_new_garbage() -> Iterator[None]:
    """Collects the cycles that the block leaves, without the scan of every older object that takes 0.1 s or more."""
    gc.freeze()
    try:
        yield
    finally:
        gc.collect()
        gc.unfreeze()
