"""`input - alpha * other`, with torch's semantics on the tensors' device."""

from functools import partial

import torch

from .._shared.backends import Backends
from .._shared.elementwise import bind_output, plan_call
from .._shared.elementwise_shortcut import make_shortcut
from .._shared.operands import Operand, as_operand, as_scalar
from .._shared.outputs import require_writable, write_negated
from .._shared.scalars import as_number, cast
from .._shared.shortcuts import Shortcuts
from . import numerics

_SHORTCUTS = Shortcuts()


def sub(
    input: torch.Tensor | float,
    other: torch.Tensor | float,
    *,
    alpha: float = 1,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    """`torch.sub`. `backend` is "triton", "cpu" or "interpret"; None picks the best for the device."""
    for shortcut in _SHORTCUTS.find(input if isinstance(input, torch.Tensor) else other, backend):
        if (result := shortcut(input, other, out, alpha)) is not None:
            return result
    if out is not None:
        require_writable(out, "out")
    return _subtract(input, other, alpha, out, backend)


def sub_(
    input: torch.Tensor, other: torch.Tensor | float, *, alpha: float = 1, backend: str | None = None
) -> torch.Tensor:
    """`Tensor.sub_`: subtract in place and return `input`."""
    for shortcut in _SHORTCUTS.find(input, backend):
        if shortcut(input, other, input, alpha) is not None:
            return input
    require_writable(input, "input")
    return _subtract(input, other, alpha, input, backend)


def _subtract(
    input: Operand, other: Operand, alpha: float, out: torch.Tensor | None, backend: str | None
) -> torch.Tensor:
    if out is not None and out.is_neg():
        return write_negated(
            out, lambda plain: _subtract(plain if input is out else input, other, alpha, plain, backend)
        )

    a, b = as_operand(input, "input"), as_operand(other, "other")
    multiple = as_scalar(alpha, "alpha")
    dtype = numerics.promote(a, b)
    plan = plan_call((a, b), out, dtype)
    scalar_dtype = numerics.scalar_dtype(dtype, plan.device)
    factor = numerics.negated_alpha(multiple, scalar_dtype)
    module = BACKENDS.choose(backend, plan.device)

    result, (a, b), loop = bind_output(plan, (a, b), out, dtype)
    if 0 in plan.shape:
        return result
    x, y = numerics.by_value(a, scalar_dtype, plan.device), numerics.by_value(b, scalar_dtype, plan.device)
    repeat = module.add_scaled(result, x, y, factor, dtype, loop, out is None)

    read_as_given = all(own is given or not isinstance(given, torch.Tensor) for own, given in ((a, input), (b, other)))
    if repeat and read_as_given and not isinstance(alpha, torch.Tensor):
        to_number = partial(_to_number, "other" if isinstance(input, torch.Tensor) else "input", scalar_dtype)
        make = partial(
            make_shortcut, (input, other, out, alpha), result, repeat, to_number, partial(_to_factor, scalar_dtype)
        )
        _SHORTCUTS.keep(backend, (input, other, out), make)
    return result


def _to_number(name: str, dtype: torch.dtype, value: object) -> float:
    return cast(as_number(value, name), dtype)


def _to_factor(dtype: torch.dtype, alpha: object) -> float:
    return numerics.negated_alpha(as_number(alpha, "alpha"), dtype)


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    # Rows that allow 16-byte accesses, and rows that do not. A GPU has other kernels for large tensors.
    for side in (64, 65, 2048, 2049) if device.type == "cuda" else (64, 65):
        square = torch.zeros(side, side, dtype=dtype, device=device)
        for other in (square, 1, square[0, 0], square[0], square[:, :1].clone(), square.t()):
            sub(square, other)
        sub(1, square)
        sub(torch.zeros(side, side + 16, dtype=dtype, device=device)[:, :side], 1)  # as sub_tile has it


BACKENDS = Backends(__name__, ["triton", "cpu", "interpret"], _warm)
