"""Finds int32 overflow in addresses, by keeping the 64-bit value beside each integer that has wrapped around."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl

from ..._compat.triton.interpreter import TensorHandle
from .accesses import CheckingBuilder

_EXACT_KEY = "kbench.exact"  # in the `attr` of a value that has overflowed: what it would be in 64 bits
_MAY_WRAP = ("add", "sub", "mul", "shl", "int_cast")
# Bitwise operations are not among these: a hash wraps on purpose.
_PROPAGATE_OVERFLOW = (
    *("sdiv", "udiv", "srem", "urem", "minsi", "maxsi", "minui", "maxui", "select", "addptr"),
    *("splat", "unsplat", "broadcast", "expand_dims", "reshape", "trans", "bitcast"),
)


class OverflowBuilder(CheckingBuilder):
    """A checking builder that repeats integer operations in 64 bits, to tell when an address has overflowed."""

    def unwrapped_pointers(self, pointers: Any) -> Any:
        exact = pointers.attr.get(_EXACT_KEY)
        return None if exact is None else exact.view(np.int64)


def _as_int64(operand: Any) -> Any:
    """Returns an operand in 64 bits, with the value that it would have with no overflow."""
    if isinstance(operand, tl.dtype) and operand.scalar.is_int():  # the target of a cast
        return operand.with_element_ty(tl.int64) if operand.is_block() else tl.int64
    if not isinstance(operand, TensorHandle) or operand.data.dtype == bool:
        return operand
    exact = operand.attr.get(_EXACT_KEY, operand.data)
    if operand.dtype.scalar.is_ptr():
        return TensorHandle(exact, operand.dtype)
    return TensorHandle(exact.astype(np.int64), tl.int64)


def _tracking_overflow(operation: Callable[..., Any], may_wrap: bool) -> Callable[..., Any]:
    """Wraps a builder's operation, so that its result also carries its 64-bit value wherever that differs."""

    def compute(builder: Any, *operands: Any) -> Any:
        result = operation(builder, *operands)
        has_wrapped = any(_EXACT_KEY in each.attr for each in operands if isinstance(each, TensorHandle))
        is_narrow = may_wrap and result.data.dtype in (np.int32, np.uint32)
        changes_meaning = operation is CheckingBuilder.create_bitcast and not result.dtype.is_ptr()
        if (has_wrapped or is_narrow) and result.data.dtype.kind in "iu" and not changes_meaning:
            exact = operation(builder, *map(_as_int64, operands)).data
            if (exact != result.data).any():
                result.attr[_EXACT_KEY] = exact
        return result

    return compute


for _name in (*_MAY_WRAP, *_PROPAGATE_OVERFLOW):
    _operation = getattr(CheckingBuilder, f"create_{_name}")
    setattr(OverflowBuilder, f"create_{_name}", _tracking_overflow(_operation, _name in _MAY_WRAP))
