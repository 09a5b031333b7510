"""The dtype that sub computes in, and the precision of its scalars."""

import torch

from .._shared import scalars
from .._shared.operands import WIDE_UNSIGNED, Operand
from .._shared.scalars import Number
from .._shared.torch_version import BOOL_SUBTRACTION_ERROR, NEGATES_ALPHA_AS_FLOAT


def promote(input: Operand, other: Operand) -> torch.dtype:
    for operand in (input, other):
        if operand.dtype is torch.bool if isinstance(operand, torch.Tensor) else isinstance(operand, bool):
            raise BOOL_SUBTRACTION_ERROR("Subtraction with a bool operand is not supported; use `^` or `~` on masks")
    return torch.result_type(input, other)


def scalar_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """A GPU keeps the scalars of an fp16 or bf16 call in fp32; the CPU rounds them first."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) and device.type != "cpu" else dtype


def negated_alpha(alpha: Number, dtype: torch.dtype) -> Number:
    """The factor in `fma(other, factor, input)`. torch negates before it checks the range."""
    if isinstance(alpha, bool):
        raise RuntimeError("Boolean alpha only supported for Boolean results")
    if isinstance(alpha, float) and not dtype.is_floating_point:
        raise RuntimeError("For integral input tensors, argument alpha must not be a floating point number")
    if dtype in WIDE_UNSIGNED:
        raise NotImplementedError(f"sub is not implemented for {dtype}")
    if alpha == 1:
        return -1.0 if dtype.is_floating_point else -1
    if isinstance(alpha, int) and not (dtype.is_floating_point and NEGATES_ALPHA_AS_FLOAT):
        factor: Number = scalars.wrap(-alpha, 64)
    else:
        factor = -(alpha or float(alpha))  # an integer zero has no sign to change
    if not scalars.fits(factor, dtype):
        raise RuntimeError(f"alpha={alpha} cannot be converted to {dtype} without overflow")
    return scalars.cast(factor, dtype)


def by_value(operand: Operand, dtype: torch.dtype, device: torch.device) -> Operand:
    """Numbers, and 0-dim CPU tensors in a GPU call, travel as kernel arguments."""
    if not isinstance(operand, torch.Tensor):
        return scalars.cast(operand, dtype)
    return operand if operand.device == device else scalars.cast(operand.item(), dtype)
