"""The classes and functions that a table is written with. Those in `__all__` are public; see docs/tables.md."""

from .model.call import Call, Tensor
from .model.call import View as View
from .model.dtypes import COMPLEX, FLOATS, FP8, INTEGERS
from .model.layouts import require_rank
from .model.op import PRECISIONS as PRECISIONS
from .model.op import Op
from .model.sweeps import SUITES as SUITES
from .model.sweeps import Case as Case
from .model.sweeps import Sweep as Sweep
from .model.sweeps import sweep
from .model.values import VALUES as VALUES
from .model.values import Given as Given
from .model.values import between, mask, offsets

__all__ = [
    "COMPLEX",
    "FLOATS",
    "FP8",
    "INTEGERS",
    "Call",
    "Op",
    "Tensor",
    "between",
    "mask",
    "offsets",
    "require_rank",
    "sweep",
]
