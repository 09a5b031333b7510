"""Fast kernels with torch's semantics. Nothing is compiled until a kernel is called or prewarmed."""

from ._shared.backends import prewarm
from .sub import sub, sub_

__all__ = ["prewarm", "sub", "sub_"]
