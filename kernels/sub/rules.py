"""The calls that sub takes, the form of its result, and the precision of its scalars."""

from typing import Any, NamedTuple

import torch

from .._shared import scalars
from .._shared.form import Form, elementwise_form
from .._shared.operands import REAL_OR_COMPLEX, WIDE_UNSIGNED, Operand, as_operand, as_scalar
from .._shared.outputs import require_writable
from .._shared.scalars import Number
from .._shared.torch_version import BOOL_SUBTRACTION_ERROR, NEGATES_ALPHA_AS_FLOAT

_ON_A_GPU = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}


class Call(NamedTuple):
    """`a + factor * b`"""

    a: Operand
    b: Operand
    factor: Number
    form: Form


def check(input: object, other: object, *, alpha: object = 1, out: torch.Tensor | None = None) -> Call:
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
    """A GPU keeps the scalars of a call with 16-bit floats in fp32; the CPU rounds them first."""
    dtype = form.dtype
    return _ON_A_GPU[dtype] if dtype in _ON_A_GPU and form.device.type != "cpu" else dtype


def negated_alpha(alpha: Number, dtype: torch.dtype) -> Number:
    """The factor in `fma(other, factor, input)`. torch negates before it checks the range."""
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
    if not isinstance(alpha, int):
        return -alpha
    if for_fractions and NEGATES_ALPHA_AS_FLOAT:
        return -(alpha or 0.0)  # an integer zero has no sign to change
    return scalars.wrap(-alpha, 64)
