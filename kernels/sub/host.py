"""The host side of sub: checks a call's arguments, works out its result's form, and launches a backend."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._compat.torch_version import BOOL_SUBTRACTION_ERROR, NEGATES_ALPHA_AS_FLOAT
from .._shared import scalars
from .._shared.backends import Backends, warmers
from .._shared.elementwise import Prepared, prepare
from .._shared.fast_path import FastPath
from .._shared.form import Form, elementwise_form
from .._shared.operands import (
    REAL_OR_COMPLEX,
    WIDE_UNSIGNED,
    Operand,
    as_operand,
    as_scalar,
    has_lazy_values,
    require_memory,
)
from .._shared.outputs import require_writable, write_through_copy
from .._shared.scalars import Number, cast

_GPU_SCALAR_DTYPES = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}


class Call(NamedTuple):
    """The checked arguments of sub, as `a + factor * b`, and the form of its result."""

    a: Operand
    b: Operand
    factor: Number
    form: Form


def check(input: object, other: object, *, alpha: object = 1, out: torch.Tensor | None = None) -> Call:
    """Returns the checked arguments of sub, or raises what torch would."""
    if out is not None:
        require_writable(out, "input" if out is input else "out", REAL_OR_COMPLEX)
    a, b = as_operands(input, other)
    multiple = as_scalar(alpha, "alpha")
    form = elementwise_form((a, b), out, promote(a, b))
    return Call(a, b, negated_alpha(multiple, scalar_dtype(form)), form)


def as_operands(input: object, other: object) -> tuple[Operand, Operand]:
    return as_operand(input, "input", REAL_OR_COMPLEX), as_operand(other, "other", REAL_OR_COMPLEX)


def promote(input: Operand, other: Operand) -> torch.dtype:
    if is_bool(input) or is_bool(other):
        raise BOOL_SUBTRACTION_ERROR("Subtraction with a bool operand is not supported; use `^` or `~` on masks")
    return torch.result_type(input, other)


def is_bool(operand: Operand) -> bool:
    return operand.dtype is torch.bool if isinstance(operand, torch.Tensor) else isinstance(operand, bool)


def scalar_dtype(form: Form) -> torch.dtype:
    """Returns the dtype that scalars are cast to: the result's, except that a GPU keeps fp32 for 16-bit floats."""
    dtype = form.dtype
    return _GPU_SCALAR_DTYPES[dtype] if dtype in _GPU_SCALAR_DTYPES and form.device.type != "cpu" else dtype


def negated_alpha(alpha: Number, dtype: torch.dtype) -> Number:
    """Checks alpha, and returns the factor in `fma(other, factor, input)`.

    As in torch, the range check is of -alpha.
    """
    has_fractions = dtype.is_floating_point or dtype.is_complex
    if isinstance(alpha, bool):
        raise RuntimeError("Boolean alpha only supported for Boolean results")
    if isinstance(alpha, complex) and not dtype.is_complex:
        raise RuntimeError("For non-complex input tensors, argument alpha must not be a complex number")
    if isinstance(alpha, float) and not has_fractions:
        raise RuntimeError("For integral input tensors, argument alpha must not be a floating point number")
    if dtype in WIDE_UNSIGNED:
        raise NotImplementedError(f"sub is not implemented for {dtype}")
    if alpha == 1 and not dtype.is_complex:
        return -1.0 if has_fractions else -1
    factor = negate(alpha, has_fractions)
    if not scalars.fits(factor, dtype):
        raise RuntimeError(f"alpha={alpha} cannot be converted to {dtype} without overflow")
    return scalars.cast(factor, dtype)


def negate(alpha: Any, for_fractions: bool) -> Any:
    """Returns `-alpha` as the installed torch computes it. `for_fractions` says that the result is float or complex."""
    if not isinstance(alpha, int):
        return -alpha
    if for_fractions and NEGATES_ALPHA_AS_FLOAT:
        return -(alpha or 0.0)  # an integer zero has no sign to change
    return scalars.wrap(-alpha, 64)


def run(input: Any, other: Any, *, alpha: Any = 1, out: Any = None, backend: str | None = None) -> torch.Tensor:
    """Runs sub below the dispatcher: by the fast path if that takes the call, or else in Python."""
    result = FAST_PATH.call(input, other, alpha, out, False, backend, True)
    return subtract(input, other, alpha, out, backend) if result is None else result


def subtract(
    input: Operand, other: Operand, alpha: Number = 1, out: torch.Tensor | None = None, backend: str | None = None
) -> torch.Tensor:
    """Checks, plans and launches sub in Python."""
    require_memory(input=input, other=other, out=out)
    a, b, factor, form = check(input, other, alpha=alpha, out=out)
    if out is not None and has_lazy_values(out):
        return write_through_copy(out, lambda plain: subtract(plain if input is out else a, b, alpha, plain, backend))
    planner, call = FAST_PATH.planner(backend, form.device), prepare(form, (a, b), out)
    if call.result.is_complex():
        casts_inputs = BACKENDS.name_of(backend, form.device) != "cpu"
        uncast = [call.result] if casts_inputs else [call.result, *call.inputs]
        if any(_needs_cast(each, form) for each in uncast):
            return _subtract_copies(call, form, alpha, backend)
    inputs = [_by_value(each, scalar_dtype(form), form.device) for each in call.inputs]
    call._replace(inputs=inputs).launch(planner, factor, form.dtype)
    return call.result


def _needs_cast(operand: Any, form: Form) -> bool:
    return isinstance(operand, torch.Tensor) and operand.device == form.device and operand.dtype is not form.dtype


def _subtract_copies(call: Prepared, form: Form, alpha: Number, backend: str | None) -> torch.Tensor:
    """Subtracts copies of the operands in the promoted complex dtype, where the kernel cannot cast them itself."""
    a, b = (each.to(form.dtype) if _needs_cast(each, form) else each for each in call.inputs)  # type: ignore[union-attr]
    if call.result.dtype is form.dtype:
        return subtract(a, b, alpha, call.result, backend)
    return call.result.copy_(subtract(a, b, alpha, None, backend))


def _by_value(operand: Operand, dtype: torch.dtype, device: torch.device) -> Operand:
    """Returns a number, or a 0-dim CPU tensor in a GPU call, as a scalar in `dtype`. Other tensors are unchanged."""
    if not isinstance(operand, torch.Tensor):
        return cast(operand, dtype)
    return operand if operand.device == device else cast(operand.item(), dtype)


def warmed_sides(device: torch.device) -> tuple[int, ...]:
    """Returns the sides of the square matrices that `prewarm` runs: aligned and unaligned, in each class of size."""
    return (64, 65, 512, 513, 2048, 2049) if device.type == "cuda" else (64, 65)


def _warm(dtype: torch.dtype, device: torch.device) -> None:
    for side in warmed_sides(device):
        square = torch.zeros(side, side, dtype=dtype, device=device)
        for other in (square, 1, square[0, 0], square[0], square[:, :1].clone(), square.t()):
            subtract(square, other)
        subtract(1, square)


BACKENDS = Backends(__package__, ["triton", "cpu", "interpret"])
FAST_PATH = FastPath(Path(__file__).parent, BACKENDS, records_gradients=True)
warmers.append(_warm)
