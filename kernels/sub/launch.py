"""From a call of sub on real memory to a backend's launch."""

from functools import partial
from typing import Any

import torch

from .._shared.backends import Backends
from .._shared.elementwise import Plan, plan_launch
from .._shared.elementwise_shortcut import NO_LAUNCH, make_shortcut
from .._shared.form import Form
from .._shared.operands import Operand, has_lazy_values, require_memory
from .._shared.outputs import write_through_copy
from .._shared.scalars import Number, as_number, cast
from .._shared.shortcuts import Shortcuts
from . import rules

SHORTCUTS = Shortcuts()


def run(input: Any, other: Any, *, alpha: Any = 1, out: Any = None, backend: str | None = None) -> torch.Tensor:
    result = SHORTCUTS.take(input if isinstance(input, torch.Tensor) else other, backend, input, other, out, alpha)
    return subtract(input, other, alpha, out, backend) if result is None else result


def subtract(
    input: Operand, other: Operand, alpha: Number = 1, out: torch.Tensor | None = None, backend: str | None = None
) -> torch.Tensor:
    require_memory(input=input, other=other, out=out)
    if out is None and (has_lazy_values(input) or has_lazy_values(other)):  # their copies may have a shortcut
        return run(*rules.as_operands(input, other), alpha=alpha, backend=backend)
    a, b, factor, form = rules.check(input, other, alpha=alpha, out=out)
    if out is not None and has_lazy_values(out):
        return write_through_copy(out, lambda plain: subtract(plain if input is out else a, b, alpha, plain, backend))
    module = BACKENDS.choose(backend, form.device)

    result, (a, b), loop = plan = plan_launch(form, (a, b), out)
    dtype, scalar_dtype, repeat = form.dtype, rules.scalar_dtype(form), NO_LAUNCH
    if 0 not in form.shape:
        if result.is_complex() and any(_needs_cast(each, form) for each in (result, a, b)):
            return _subtract_copies(plan, form, alpha, backend)
        x, y = _by_value(a, scalar_dtype, form.device), _by_value(b, scalar_dtype, form.device)
        add_scaled = module.add_scaled_complex if dtype.is_complex else module.add_scaled
        repeat = add_scaled(result, x, y, factor, dtype, loop, out is None)

    if repeat and _can_repeat(input, other, a, b) and not isinstance(alpha, torch.Tensor):
        to_number = partial(_to_number, "other" if isinstance(input, torch.Tensor) else "input", scalar_dtype)
        make = partial(
            make_shortcut, (input, other, out, alpha), result, repeat, to_number, partial(_to_factor, scalar_dtype)
        )
        SHORTCUTS.keep(backend, (input, other, out), make)
    return result


def _can_repeat(input: Operand, other: Operand, a: Operand, b: Operand) -> bool:
    """A shortcut is found by a tensor among the operands, and makes no copy of one."""
    if isinstance(input, torch.Tensor):
        return a is input and (b is other or not isinstance(other, torch.Tensor))
    return isinstance(other, torch.Tensor) and b is other


def _needs_cast(operand: Any, form: Form) -> bool:
    return isinstance(operand, torch.Tensor) and operand.device == form.device and operand.dtype is not form.dtype


def _subtract_copies(plan: Plan, form: Form, alpha: Number, backend: str | None) -> torch.Tensor:
    """No kernel casts to or from a complex dtype."""
    a, b = (each.to(form.dtype) if _needs_cast(each, form) else each for each in plan.inputs)  # type: ignore[union-attr]
    if plan.result.dtype is form.dtype:
        return subtract(a, b, alpha, plan.result, backend)
    return plan.result.copy_(subtract(a, b, alpha, None, backend))


def _by_value(operand: Operand, dtype: torch.dtype, device: torch.device) -> Operand:
    """Numbers, and 0-dim CPU tensors in a GPU call, travel as kernel arguments."""
    if not isinstance(operand, torch.Tensor):
        return cast(operand, dtype)
    return operand if operand.device == device else cast(operand.item(), dtype)


def _to_number(name: str, dtype: torch.dtype, value: object) -> Number:
    return cast(as_number(value, name), dtype)


def _to_factor(dtype: torch.dtype, alpha: object) -> Number:
    return rules.negated_alpha(as_number(alpha, "alpha"), dtype)


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    # Rows that allow 16-byte accesses, and rows that do not. A GPU has other kernels for large tensors.
    for side in (64, 65, 2048, 2049) if device.type == "cuda" else (64, 65):
        square = torch.zeros(side, side, dtype=dtype, device=device)
        for other in (square, 1, square[0, 0], square[0], square[:, :1].clone(), square.t()):
            subtract(square, other)
        subtract(1, square)
        subtract(torch.zeros(side, side + 16, dtype=dtype, device=device)[:, :side], 1)  # as sub_tile has it


BACKENDS = Backends(__package__, ["triton", "cpu", "interpret"], _warm)
