"""The derivatives of `input - alpha * other`, in both modes and to any order."""

from collections.abc import Callable
from typing import Any

import torch

from .._shared.dispatcher import Node, forward_mode

Derivative = torch.Tensor | None


class Subtraction(Node):
    """`subtract(a, b)` is the same subtraction of other operands, and is itself differentiable."""

    @staticmethod
    def forward(
        ctx: Any, compute: Callable[[], torch.Tensor], input: Any, other: Any, alpha: Any, subtract: Any
    ) -> torch.Tensor:
        result = compute()
        ctx.alpha, ctx.subtract, ctx.result = alpha, subtract, (result.shape, result.dtype, result.device)
        ctx.is_real = [isinstance(each, torch.Tensor) and not each.is_complex() for each in (input, other)]
        ctx.set_materialize_grads(False)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Derivative) -> tuple[Derivative, ...]:
        """Autograd itself sums over what was broadcast, and casts."""
        of_input = grad if ctx.needs_input_grad[1] else None
        of_other = -grad if ctx.needs_input_grad[2] and grad is not None else None
        if of_other is not None and ctx.alpha != 1:
            of_other = of_other * (ctx.alpha.conjugate() if isinstance(ctx.alpha, complex) else ctx.alpha)
        pairs = zip((of_input, of_other), ctx.is_real, strict=True)
        return None, *(each.real if each is not None and is_real else each for each, is_real in pairs), None, None

    @staticmethod
    def jvp(ctx: Any, _: None, of_input: Derivative, of_other: Derivative, *__: None) -> Any:
        shape, dtype, device = ctx.result
        tangents = (0 if each is None else each.to(device, dtype).expand(shape) for each in (of_input, of_other))
        with forward_mode():  # a node turns it off, and a transform further out may need it
            return ctx.subtract(*tangents)
