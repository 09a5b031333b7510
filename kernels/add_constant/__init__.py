"""`src + constant` for int32, wrapping."""

from functools import partial

import torch

from .._shared import scalars
from .._shared.backends import Backends
from .._shared.elementwise import bind_output, plan_call
from .._shared.elementwise_shortcut import make_shortcut
from .._shared.operands import as_scalar, as_tensor, require_device
from .._shared.outputs import require_writable, write_negated
from .._shared.shortcuts import Shortcuts

_SHORTCUTS = Shortcuts()


def add_constant(
    src: torch.Tensor, constant: int, *, out: torch.Tensor | None = None, backend: str | None = None
) -> torch.Tensor:
    """`torch.add(src, constant)` for int32. The "cuda" backend builds once for each constant."""
    for shortcut in _SHORTCUTS.find(src, backend):
        if (result := shortcut(src, constant, out, 1)) is not None:
            return result
    source, number = as_tensor(src, "src"), as_scalar(constant, "constant")
    if not isinstance(number, int):
        raise TypeError(f"constant must be an integer, not {constant!r}")
    if out is not None:
        require_writable(out, "out")
        require_device(source.device, out=out)
    for name, tensor in (("src", source), ("out", out)):
        if tensor is not None and tensor.dtype is not torch.int32:
            raise RuntimeError(f"{name} must be an int32 tensor, not {tensor.dtype}")
    if out is not None and out.is_neg():
        return write_negated(out, lambda plain: add_constant(source, number, out=plain, backend=backend))

    plan = plan_call((source, number), out, torch.int32)
    module = BACKENDS.choose(backend, plan.device)
    result, (read, _), loop = bind_output(plan, (source, number), out, torch.int32)
    if 0 in plan.shape:
        return result
    repeat = module.add_constant(result, read, _wrapped(number), loop, out is None)
    if repeat and read is src and not isinstance(constant, torch.Tensor):
        _SHORTCUTS.keep(
            backend, (src, out), partial(make_shortcut, (src, constant, out, 1), result, repeat, _wrapped, int)
        )
    return result


def _wrapped(constant: object) -> int:
    return scalars.wrap(int(scalars.as_number(constant, "constant")), 32)


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    if dtype is torch.int32:
        add_constant(torch.zeros(16, dtype=dtype, device=device), 1)  # its larger kernel is sub's


BACKENDS = Backends(__name__, ["triton", "cuda", "cpu", "interpret"], _warm)
