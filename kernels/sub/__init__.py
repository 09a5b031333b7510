"""`input - alpha * other`, with torch's semantics on the tensors' device."""

import torch

from .._shared.backends import Backends
from .._shared.elementwise import bind_output, plan_call
from .._shared.operands import Operand, as_operand, as_scalar
from .._shared.outputs import require_writable, write_negated
from . import numerics


def sub(
    input: torch.Tensor | float,
    other: torch.Tensor | float,
    *,
    alpha: float = 1,
    out: torch.Tensor | None = None,
    backend: str | None = None,
) -> torch.Tensor:
    """`torch.sub`. `backend` is "triton", "cpu" or "interpret"; None picks the best for the device."""
    if out is not None:
        require_writable(out, "out")
    return _subtract(input, other, alpha, out, backend)


def sub_(
    input: torch.Tensor, other: torch.Tensor | float, *, alpha: float = 1, backend: str | None = None
) -> torch.Tensor:
    """`Tensor.sub_`: subtract in place and return `input`."""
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
    alpha = as_scalar(alpha, "alpha")
    dtype = numerics.promote(a, b)
    plan = plan_call((a, b), out, dtype)
    scalar_dtype = numerics.scalar_dtype(dtype, plan.device)
    factor = numerics.negated_alpha(alpha, scalar_dtype)
    module = BACKENDS.choose(backend, plan.device)

    result, (a, b), loop = bind_output(plan, (a, b), out, dtype)
    if 0 not in plan.shape:
        a, b = numerics.by_value(a, scalar_dtype, plan.device), numerics.by_value(b, scalar_dtype, plan.device)
        module.add_scaled(result, a, b, factor, dtype, loop, out is None)
    return result


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    for side in (64, 65):  # rows that allow 16-byte accesses, and rows that do not
        square = torch.zeros(side, side, dtype=dtype, device=device)
        for other in (square, 1, square[0, 0], square[0], square[:, :1].clone(), square.t()):
            sub(square, other)
        sub(1, square)
        sub(square[:, :-16], 1)  # part of each row, as sub_tile has it


BACKENDS = Backends(__name__, ["triton", "cpu", "interpret"], _warm)
