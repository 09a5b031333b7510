"""Where torch's releases differ. The kernels follow the one that is installed."""

import torch

_RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))

BOOL_SUBTRACTION_ERROR = NotImplementedError if _RELEASE >= (2, 14) else RuntimeError

# In older releases fp64 was rounded to fp32 on its way to fp16 or bf16. Integers still are.
ROUNDS_FP64_ONCE = _RELEASE >= (2, 16)

# In older releases an integer alpha was negated as an int64 even for a float result: 0 stayed +0, and 2^63 wrapped.
NEGATES_ALPHA_AS_FLOAT = _RELEASE >= (2, 16)
