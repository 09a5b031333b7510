"""The calls that add_constant takes, and the form of its result."""

from typing import NamedTuple

import torch

from .._shared import scalars
from .._shared.form import Form, elementwise_form
from .._shared.operands import as_scalar, as_tensor, require_device
from .._shared.outputs import require_writable


class Call(NamedTuple):
    source: torch.Tensor
    constant: int
    form: Form


def check(src: object, constant: object, *, out: torch.Tensor | None = None) -> Call:
    source, number = as_tensor(src, "src"), wrapped(as_scalar(constant, "constant"))
    if out is not None:
        require_writable(out, "out")
        require_device(source.device, out=out)
    for name, tensor in (("src", source), ("out", out)):
        if tensor is not None and tensor.dtype is not torch.int32:
            raise RuntimeError(f"{name} must be an int32 tensor, not {tensor.dtype}")
    return Call(source, number, elementwise_form((source, number), out, torch.int32))


def wrapped(constant: object) -> int:
    if not isinstance(number := scalars.as_real(constant, "constant"), int):
        raise TypeError(f"constant must be an integer, not {constant!r}")
    return scalars.wrap(number, 32)
