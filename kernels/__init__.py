"""Fast kernels with torch's semantics. Nothing is compiled until a kernel is called or prewarmed."""

from ._shared.backends import prewarm
from .add_constant import add_constant
from .is_all_true import is_all_true
from .routing import enable
from .searchsorted import searchsorted
from .sub import sub, sub_
from .sub_tile import sub_tile

__all__ = ["add_constant", "enable", "is_all_true", "prewarm", "searchsorted", "sub", "sub_", "sub_tile"]
