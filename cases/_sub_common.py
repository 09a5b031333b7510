"""What the tables of sub and sub_ share."""

from typing import Any

import torch

from kbench.spec import Call, Inexact, Tensor, require_rank

from ._common import Shape


def per_row(shape: Shape, dtype: str) -> Tensor:
    require_rank(shape, 2)
    return Tensor((*shape[:-1], 1), dtype)


def per_column(shape: Shape, dtype: str) -> Tensor:
    require_rank(shape, 2)
    return Tensor(shape[-1:], dtype)


def trainable(shape: Shape, dtype: str, other: Shape, **options: Any) -> Call:
    return Call(Tensor(shape, dtype, requires_grad=True), Tensor(other, dtype, requires_grad=True), **options)


def _working_dtype(input: Any, other: Any, *, alpha: float = 1, out: Any = None) -> torch.dtype | None:
    """With alpha = ±1 the answer is one IEEE operation. Otherwise the product may be rounded, or fused."""
    dtype = torch.result_type(input, other)
    return dtype if dtype.is_floating_point and abs(alpha) != 1 else None


def _working_dtype_of_any_kernel(input: Any, other: Any, *, alpha: float = 1, out: Any = None) -> torch.dtype | None:
    """Another kernel may also skip a cast to the promoted dtype, as torch does with scalars on a GPU."""
    dtype = torch.result_type(input, other)
    casts = any(getattr(each, "dtype", None) != dtype for each in (input, other, input if out is None else out))
    return dtype if dtype.is_floating_point and (casts or abs(alpha) != 1) else None


def _intermediates(input: Any, other: Any, *, alpha: float = 1, out: Any = None) -> list[Any]:
    product = alpha * other
    return [input, product, product, product]  # casting input, other and alpha, then multiplying


INEXACT = Inexact(_working_dtype, _intermediates)
IMPL_INEXACT = Inexact(_working_dtype_of_any_kernel, _intermediates)
