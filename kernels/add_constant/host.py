"""The host side of add_constant: checks a call's arguments, works out its result's form, and launches a backend."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._shared import scalars
from .._shared.backends import Backends, warmers
from .._shared.elementwise import prepare
from .._shared.fast_path import FastPath
from .._shared.form import Form, elementwise_form
from .._shared.operands import as_scalar, as_tensor, require_device, require_memory
from .._shared.outputs import require_writable, write_through_copy


class Call(NamedTuple):
    """The checked arguments of add_constant, and the form of its result."""

    source: torch.Tensor
    constant: int
    form: Form


def check(src: object, constant: object, *, out: torch.Tensor | None = None) -> Call:
    """Returns the checked arguments of add_constant, or raises if the call is invalid."""
    source, number = as_tensor(src, "src"), wrapped(as_scalar(constant, "constant"))
    if out is not None:
        require_writable(out, "out")
        require_device(source.device, out=out)
    for name, tensor in (("src", source), ("out", out)):
        if tensor is not None and tensor.dtype is not torch.int32:
            raise RuntimeError(f"{name} must be an int32 tensor, not {tensor.dtype}")
    return Call(source, number, elementwise_form((source, number), out, torch.int32))


def wrapped(constant: object) -> int:
    """Returns the constant wrapped to int32. Raises TypeError if it is not an integer."""
    if not isinstance(number := scalars.as_real(constant, "constant"), int):
        raise TypeError(f"constant must be an integer, not {constant!r}")
    return scalars.wrap(number, 32)


def run(src: Any, constant: Any, *, out: Any = None, backend: str | None = None) -> torch.Tensor:
    """Runs add_constant below the dispatcher: by the fast path if that takes the call, or else in Python."""
    result = FAST_PATH.call(src, constant, out, backend, True)
    return add(src, constant, out, backend) if result is None else result


def add(src: torch.Tensor, constant: int, out: torch.Tensor | None = None, backend: str | None = None) -> torch.Tensor:
    """Checks, plans and launches add_constant in Python."""
    require_memory(src=src, out=out)
    source, number, form = check(src, constant, out=out)
    if out is not None and out.is_neg():
        return write_through_copy(out, lambda plain: add(source, number, plain, backend))
    planner, call = FAST_PATH.planner(backend, form.device), prepare(form, (source, number), out)
    call.launch(planner, 1, torch.int32, number)  # the constant is also a size, since the cuda plan depends on it
    return call.result


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    if dtype is torch.int32:
        add(torch.zeros(16, dtype=dtype, device=device), 1)  # its larger kernels are sub's


BACKENDS = Backends(__package__, ["triton", "cuda", "cpu", "interpret"])
FAST_PATH = FastPath(Path(__file__).parent, BACKENDS)
warmers.append(_warm)
