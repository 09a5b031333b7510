"""From a call of sub on real memory to a backend's launch."""

from pathlib import Path
from typing import Any

import torch

from .._shared.backends import Backends, warmers
from .._shared.elementwise import Prepared, prepare
from .._shared.fast_path import FastPath
from .._shared.form import Form
from .._shared.operands import Operand, has_lazy_values, require_memory
from .._shared.outputs import write_through_copy
from .._shared.scalars import Number, cast
from . import rules


def run(input: Any, other: Any, *, alpha: Any = 1, out: Any = None, backend: str | None = None) -> torch.Tensor:
    result = FAST_PATH.call(input, other, alpha, out, False, backend, True)
    return subtract(input, other, alpha, out, backend) if result is None else result


def subtract(
    input: Operand, other: Operand, alpha: Number = 1, out: torch.Tensor | None = None, backend: str | None = None
) -> torch.Tensor:
    require_memory(input=input, other=other, out=out)
    a, b, factor, form = rules.check(input, other, alpha=alpha, out=out)
    if out is not None and has_lazy_values(out):
        return write_through_copy(out, lambda plain: subtract(plain if input is out else a, b, alpha, plain, backend))
    planner, call = FAST_PATH.planner(backend, form.device), prepare(form, (a, b), out)
    if call.result.is_complex() and any(_needs_cast(each, form) for each in (call.result, *call.inputs)):
        return _subtract_copies(call, form, alpha, backend)
    inputs = [_by_value(each, rules.scalar_dtype(form), form.device) for each in call.inputs]
    call._replace(inputs=inputs).launch(planner, factor, form.dtype)
    return call.result


def _needs_cast(operand: Any, form: Form) -> bool:
    return isinstance(operand, torch.Tensor) and operand.device == form.device and operand.dtype is not form.dtype


def _subtract_copies(call: Prepared, form: Form, alpha: Number, backend: str | None) -> torch.Tensor:
    """No kernel casts to or from a complex dtype."""
    a, b = (each.to(form.dtype) if _needs_cast(each, form) else each for each in call.inputs)  # type: ignore[union-attr]
    if call.result.dtype is form.dtype:
        return subtract(a, b, alpha, call.result, backend)
    return call.result.copy_(subtract(a, b, alpha, None, backend))


def _by_value(operand: Operand, dtype: torch.dtype, device: torch.device) -> Operand:
    """Numbers, and 0-dim CPU tensors in a GPU call, travel as kernel arguments."""
    if not isinstance(operand, torch.Tensor):
        return cast(operand, dtype)
    return operand if operand.device == device else cast(operand.item(), dtype)


def warmed_sides(device: torch.device) -> tuple[int, ...]:
    """Rows that allow 16-byte accesses, and rows that do not. A GPU has other kernels for larger tensors."""
    return (64, 65, 512, 513, 2048, 2049) if device.type == "cuda" else (64, 65)


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    for side in warmed_sides(device):
        square = torch.zeros(side, side, dtype=dtype, device=device)
        for other in (square, 1, square[0, 0], square[0], square[:, :1].clone(), square.t()):
            subtract(square, other)
        subtract(1, square)


BACKENDS = Backends(__package__, ["triton", "cpu", "interpret"])
FAST_PATH = FastPath(Path(__file__).parent, BACKENDS)
warmers.append(_warm)
