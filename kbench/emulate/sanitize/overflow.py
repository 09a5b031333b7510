"""Follows each integer that has wrapped around, with the value that it would have in 64 bits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from .accesses import Watched

_EXACT = "kbench.exact"
_MAY_WRAP = ("add", "sub", "mul", "shl", "int_cast")
# Bitwise operations are not among these: a hash wraps on purpose.
_PASS_IT_ON = (
    *("sdiv", "udiv", "srem", "urem", "minsi", "maxsi", "minui", "maxui", "select", "addptr"),
    *("splat", "unsplat", "broadcast", "expand_dims", "reshape", "trans", "bitcast"),
)


class Widening(Watched):
    def exact(self, pointers: Any) -> Any:
        exact = pointers.attr.get(_EXACT)
        return None if exact is None else exact.view(np.int64)


def _widened(operand: Any) -> Any:
    if isinstance(operand, tl.dtype) and operand.scalar.is_int():  # the target of a cast
        return operand.with_element_ty(tl.int64) if operand.is_block() else tl.int64
    if not isinstance(operand, TensorHandle) or operand.data.dtype == bool:
        return operand
    exact = operand.attr.get(_EXACT, operand.data)
    if operand.dtype.scalar.is_ptr():
        return TensorHandle(exact, operand.dtype)
    return TensorHandle(exact.astype(np.int64), tl.int64)


def _twice(operation: Callable[..., Any], may_wrap: bool) -> Callable[..., Any]:
    def compute(builder: Any, *operands: Any) -> Any:
        result = operation(builder, *operands)
        has_wrapped = any(_EXACT in each.attr for each in operands if isinstance(each, TensorHandle))
        is_narrow = may_wrap and result.data.dtype in (np.int32, np.uint32)
        changes_meaning = operation is Watched.create_bitcast and not result.dtype.is_ptr()
        if (has_wrapped or is_narrow) and result.data.dtype.kind in "iu" and not changes_meaning:
            exact = operation(builder, *map(_widened, operands)).data
            if (exact != result.data).any():
                result.attr[_EXACT] = exact
        return result

    return compute


for _name in (*_MAY_WRAP, *_PASS_IT_ON):
    setattr(Widening, f"create_{_name}", _twice(getattr(Watched, f"create_{_name}"), _name in _MAY_WRAP))
