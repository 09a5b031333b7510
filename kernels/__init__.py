"""Fast kernels with torch's semantics. Nothing is compiled until a kernel is called or prewarmed.

Each operator has a folder with these files:

- `__init__.py` tries the fast path, and then chooses between torch's dispatcher and a launch from Python.
- `host.py` validates a call, makes its result and chooses a backend. Its rules also serve as the fake operator, so
  they read no memory and take symbolic sizes.
- `fast_path.cpp` does the same in C++ for the usual calls. It never raises, and declines whatever it is not sure of.
- `operators.py` registers the overloads under `torch.ops.kbench`, with their vmap rules and derivatives.
- `cpu.*`, `cuda.*` and `triton_*.py` are the backends. NVRTC compiles `cuda.cu`, with no standard headers.

A backend never launches anything. Its `plan` returns the launches as data, which both Python and the fast path run.
Each comparison of a size in it leaves a guard, and the fast path reuses the plan for all calls that pass those guards.
"""

from ._shared.backends import prewarm
from .add_constant import add_constant
from .is_all_true import is_all_true
from .routing import enable
from .searchsorted import searchsorted
from .sub import sub, sub_
from .sub_tile import sub_tile

__all__ = ["add_constant", "enable", "is_all_true", "prewarm", "searchsorted", "sub", "sub_", "sub_tile"]
