"""The calls that is_all_true takes, and the form of its result."""

import torch

from .._shared.form import Form
from .._shared.operands import require_dense


def check(input: object) -> Form:
    mask = require_dense(input, "input")
    if mask.dtype is not torch.bool:
        raise RuntimeError(f"is_all_true takes a bool tensor, not {mask.dtype}")
    return Form((), (), torch.bool, mask.device)
