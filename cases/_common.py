"""The dtypes, sweeps and operands that several tables share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from string import ascii_lowercase
from typing import Any

from kbench.spec import FLOATS, INTEGERS, Call, Sweep, Tensor, require_rank, sweep

Shape = tuple[int, ...]

DTYPES = (*FLOATS, *INTEGERS)
MAIN = ("bf16", "fp32")

# Large enough for a GPU, and too slow for a small CPU's default run.
GPU_SIZED = {"cuda": "default", "cpu": "full"}

# A sweep of torch's own conventions, which our kernels copy and other kernels are not held to.
drop_in = partial(sweep, drop_in=True)


def itemsize(dtype: str) -> int:
    return int(dtype.lstrip(ascii_lowercase)) // 8


def large(forms: Mapping[str, Callable[..., Call]], dtypes: Sequence[str]) -> Iterator[Sweep]:
    """Yields the sweeps that measure a GPU's bandwidth: each form of call with tensors of 128 MiB, in each dtype."""
    for name, call in forms.items():
        for dtype in dtypes:
            columns = 16384 // itemsize(dtype)
            shape: Shape = (8192, columns)
            if name.startswith("odd"):  # no row but the first is aligned
                shape = (8191, columns + 1)
            elif name == "channels-last":  # a ResNet's first feature maps
                shape = (168 // itemsize(dtype), 256, 56, 56)
            yield sweep(f"large-{name}", shape=[shape], dtype=[dtype], call=call, suite={"cuda": "full"})


def per_row(shape: Shape, dtype: str) -> Tensor:
    """Returns an operand with one value for each row of `shape`."""
    require_rank(shape, 2)
    return Tensor((*shape[:-1], 1), dtype)


def per_column(shape: Shape, dtype: str) -> Tensor:
    """Returns an operand with one value for each column of `shape`."""
    require_rank(shape, 2)
    return Tensor(shape[-1:], dtype)


def trainable(shape: Shape, dtype: str, other: Shape, **options: Any) -> Call:
    """Returns a call on two tensors that both require gradients."""
    return Call(Tensor(shape, dtype, requires_grad=True), Tensor(other, dtype, requires_grad=True), **options)
