"""`torch.ops.kbench.sub` and `sub_`, with an overload for each operand that may be a number, and their derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._compat.dispatcher import Node, forward_mode, has_memory
from .._shared.form import Form
from .._shared.operands import Operand, as_scalar, require_tensor
from .._shared.operators import call, define, define_writing, like_one_example, out_overload
from .._shared.outputs import refuse_partial_overlap
from .._shared.scalars import as_number
from . import host

Derivative = torch.Tensor | None


class Subtraction(Node):
    """The autograd node of `input - alpha * other`, for both modes and to any order.

    Its argument `subtract(a, b)` does the same subtraction on other operands, and is itself differentiable.
    """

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
        """Returns the gradients of `input` and `other`. Autograd sums them over broadcast dimensions and casts them."""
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


_OPTIONS = "Scalar alpha=1, str? backend=None"
_OVERLOADS = {
    ("Tensor", "Tensor"): "",
    ("Tensor", "Scalar"): "Scalar",
    ("Scalar", "Tensor"): "Scalar_Tensor",
    ("Scalar", "Scalar"): "Scalar_Scalar",
}


def sub(input: Any, other: Any, alpha: Any = 1, out: Any = None, backend: str | None = None) -> torch.Tensor:
    a, b = _as_argument(input, "input"), _as_argument(other, "other")
    return call("sub", _OVERLOADS[_kind(a), _kind(b)], (a, b), out, alpha=as_scalar(alpha, "alpha"), backend=backend)


def sub_(input: torch.Tensor, other: Any, alpha: Any, backend: str | None) -> torch.Tensor:
    a, b = require_tensor(input, "input"), _as_argument(other, "other")
    call("sub_", _OVERLOADS[_kind(a), _kind(b)], (a, b), None, alpha=as_scalar(alpha, "alpha"), backend=backend)
    return input


def _as_argument(value: Any, name: str) -> Operand:
    return value if isinstance(value, torch.Tensor) else as_number(value, name, "a tensor or a number")


def _kind(operand: Operand) -> str:
    return "Tensor" if isinstance(operand, torch.Tensor) else "Scalar"


def _form(input: Operand, other: Operand, **options: Any) -> Form:
    return host.check(input, other, **options).form


def _differentiate(input: Operand, other: Operand, *, alpha: Any = 1, backend: str | None = None) -> torch.Tensor:
    subtract = partial(sub, alpha=alpha, backend=backend)
    return Subtraction.record(partial(subtract, input, other), input, other, alpha, subtract)


def _refuse_derivative(*_: Any, **__: Any) -> None:
    raise RuntimeError("as in torch, sub with out= has no gradient, and one of its arguments requires one")


def _vmap(info: Any, dims: tuple[int | None, ...], *operands: Any, **options: Any) -> tuple[torch.Tensor, int]:
    examples = list(map(like_one_example, operands, dims))
    dtype, rank = host.promote(*examples), max(each.dim() for each in examples if torch.is_tensor(each))

    def batched(tensor: torch.Tensor, dim: int) -> torch.Tensor:
        # A batch of 0-dim tensors must not promote as a 1-D one does.
        first = tensor.to(dtype) if tensor.dim() == 1 else tensor.movedim(dim, 0)
        return first[(slice(None), *[None] * (rank + 1 - first.dim()))]

    a, b = (each if dim is None else batched(each, dim) for each, dim in zip(operands, dims, strict=True))
    return sub(a, b, **options), 0


def _run_in_place(input: torch.Tensor, other: Operand, **options: Any) -> torch.Tensor:
    return host.run(input, other, out=input, **options)


def _check_in_place(input: torch.Tensor, other: Operand, *, alpha: Any = 1) -> None:
    host.check(input, other, alpha=alpha, out=input)


def _copy_in_place(input: torch.Tensor, other: Any, *, alpha: Any = 1, backend: str | None = None) -> None:
    """Does sub_ as a subtraction and a `copy_`, which checks leaves and views and rewrites their autograd history."""
    if not torch.can_cast(dtype := host.promote(input, other), input.dtype):
        raise RuntimeError(f"result type {dtype} can't be cast to the desired output type {input.dtype}")
    if has_memory(input) and has_memory(other):
        refuse_partial_overlap(input, other)
    input.copy_(sub(input, other, alpha, backend=backend))


def _register() -> None:
    for (first, second), overload in _OVERLOADS.items():
        suffix, rest = overload and f".{overload}", f"{second} other, *, {_OPTIONS}"
        define(f"sub{suffix}({first} input, {rest})", host.run, _form, _vmap, _differentiate)
        with_out = f"sub.{out_overload(overload)}({first} input, {rest}, Tensor(a!) out)"
        define_writing(with_out, host.run, _form, differentiate=_refuse_derivative)
        if first == "Tensor":
            in_place = f"sub_{suffix}(Tensor(a!) input, {rest})"
            define_writing(in_place, _run_in_place, _check_in_place, _copy_in_place, _copy_in_place)


_register()
