"""Triton with no GPU."""

from .interpreter.log import Log as Report
from .interpreter.log import has_user_kernels, recording

__all__ = ["Report", "has_user_kernels", "recording"]
