"""Builds bypass.cpp against the installed torch. Without it, a call that stays with torch costs a trip to Python."""

from ctypes import c_char_p, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from .._shared import native


@cache
def library() -> Any:
    """None if it cannot be built here."""
    if not (loaded := native.load_against_torch(Path(__file__).with_suffix(".cpp"))):
        return None
    loaded.create.argtypes, loaded.create.restype = (c_char_p, c_char_p, c_char_p, c_int64), c_void_p
    loaded.install.argtypes = loaded.take_count.argtypes = loaded.destroy.argtypes = (c_void_p,)
    loaded.take_count.restype = c_int64
    return loaded
