"""torch's rules for an output tensor: whether it may be written, how it is resized, and what it may overlap."""

import inspect
import traceback
import warnings
from collections.abc import Callable
from functools import lru_cache
from itertools import takewhile

import torch

from .._compat.torch_internals import is_zero_tensor
from .operands import REAL, require_dense
from .strides import Dims, holds, is_dense, is_empty, reach

_is_dense = lru_cache(maxsize=4096)(is_dense)


def require_writable(value: object, name: str, dtypes: frozenset[torch.dtype] = REAL) -> None:
    out = require_dense(value, name, dtypes)
    if is_zero_tensor(out):
        raise RuntimeError(f"{name} is a ZeroTensor, which cannot be written")
    if out.is_inference() and not torch.is_inference_mode_enabled():
        raise RuntimeError(f"{name} is an inference tensor, which cannot be written outside inference mode")
    repeats = (holds(stride == 0) and holds(size > 1) for size, stride in zip(out.shape, out.stride(), strict=True))
    if any(repeats) and not is_empty(out.shape):
        raise RuntimeError(f"more than one element of {name} refers to a single memory location; clone() it first")


def refuse_partial_overlap(out: torch.Tensor, source: torch.Tensor) -> None:
    """Raises if `out` partly overlaps `source`. As in torch, only dense tensors are checked."""
    if not _storages_meet(out, source):
        return
    dense = _is_dense(out.shape, out.stride()) and _is_dense(source.shape, source.stride())
    if dense and spans_meet(out, source) and (_span(out), out.stride()) != (_span(source), source.stride()):
        raise RuntimeError(
            "some elements of an input and the written-to tensor refer to a single memory location; "
            "clone() the input first"
        )


def may_clobber(out: torch.Tensor, source: torch.Tensor) -> bool:
    """Whether writing one element of `out` might change what another element reads from `source`."""
    return spans_meet(out, source) and not (
        out.data_ptr() == source.data_ptr()
        and (out.itemsize, out.shape, out.stride()) == (source.itemsize, source.shape, source.stride())
    )


def write_through_copy(out: torch.Tensor, write: Callable[[torch.Tensor], object]) -> torch.Tensor:
    """Writes to a negative or conjugate view, by calling `write` on a plain copy and copying that back."""
    plain = out.clone()
    write(plain)
    return (out if out.shape == plain.shape else out.resize_(plain.shape)).copy_(plain)


def resize(out: torch.Tensor, shape: Dims, strides: Dims) -> None:
    if out.numel():
        warnings.warn(
            f"An output with one or more elements was resized since it had shape {list(out.shape)}, "
            f"which does not match the required output shape {list(shape)}. Resize it to zero elements first.",
            stacklevel=_first_caller_outside(),
        )
    out.resize_(shape).as_strided_(shape, strides)


def _first_caller_outside() -> int:
    """Returns the `stacklevel` that points a warning at the first caller outside this package."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return sum(1 for _ in takewhile(lambda name: name.startswith("kbench.kernels"), modules))


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    start = tensor.data_ptr()
    return start, start + reach(tensor.shape, tensor.stride()) * tensor.itemsize


def _storages_meet(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Whether two tensors' storages overlap in memory, which is a cheap first test for `spans_meet`."""
    ours, theirs = left.untyped_storage(), right.untyped_storage()
    return bool(-theirs.nbytes() < theirs.data_ptr() - ours.data_ptr() < ours.nbytes())


def spans_meet(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Whether the address ranges of two tensors overlap, from the first element of each to its last."""
    if not _storages_meet(left, right):
        return False
    (left_start, left_end), (right_start, right_end) = _span(left), _span(right)
    return max(left_start, right_start) < min(left_end, right_end) and left.device == right.device
