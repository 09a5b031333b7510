"""One launch of a kernel: its grid, and its arguments with the types that the compiled kernel would have."""

import inspect
import itertools
import operator
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.jit import KernelParam, mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from ...model.outcome import Program
from .arithmetic import as_bf16, numpy_dtype
from .syntax import rewritten

AddressOf = Callable[[str, Any], int]  # given an argument's name and its tensor


class Launch:
    def __init__(self, kernel: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.name: str = kernel.fn.__name__
        self._function, (signature, self._parameters) = rewritten(kernel.fn), _signature(kernel.fn)
        # The others are the compiler's options, such as num_warps.
        bound = signature.bind(*args, **{name: each for name, each in kwargs.items() if name in signature.parameters})
        bound.apply_defaults()
        self._given = bound.arguments
        sizes = [operator.index(each) for each in (grid(dict(self._given)) if callable(grid) else grid)]
        x, y, z = sizes + [1] * (3 - len(sizes))
        self.grid: Program = x, y, z
        self._arguments: dict[str, Any] = {}

    def programs(self) -> Iterator[Program]:
        x, y, z = self.grid
        return ((i, j, k) for i in range(x) for j in range(y) for k in range(z))

    def corners(self) -> list[Program]:
        """The last comes first."""
        x, y, z = (dict.fromkeys((size - 1, 0) if size > 0 else ()) for size in self.grid)
        return list(itertools.product(x, y, z))

    def bind(self, address_of: AddressOf) -> None:
        self._arguments = {
            name: each
            if (parameter := self._parameters[name]).is_constexpr
            else _convert(name, each, parameter.annotation_type, address_of)
            for name, each in self._given.items()
        }
        interpreter.interpreter_builder.set_grid_dim(*self.grid)

    def run(self, program: Program) -> None:
        interpreter.interpreter_builder.grid_idx = program
        with np.errstate(all="ignore"):
            self._function(**self._arguments)


@cache
def _signature(function: Any) -> tuple[inspect.Signature, dict[str, Any]]:
    signature = inspect.signature(function)
    return signature, {name: KernelParam(0, each, False, False) for name, each in signature.parameters.items()}


def _convert(name: str, value: Any, annotation: str, address_of: AddressOf) -> Any:
    if isinstance(value, tuple):
        parts = [_convert(f"{name}[{index}]", each, "", address_of) for index, each in enumerate(value)]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    if isinstance(value, TensorDescriptor):
        descriptor = interpreter._implicit_cvt(value)
        descriptor.handle.base.data = np.array([address_of(name, value.base)], np.uint64)
        return descriptor
    if hasattr(value, "data_ptr"):
        return _scalar(address_of(name, value), annotation if annotation.startswith("*") else mangle_type(value))
    if isinstance(value, int | float):
        return _scalar(value, annotation or mangle_type(value))
    return value


def _scalar(value: int | float, type_name: str) -> Any:
    dtype = tl.str_to_ty(type_name, None)
    if type_name == "bf16":
        return tl.tensor(as_bf16(value), dtype)
    return tl.tensor(interpreter.TensorHandle(np.array([value]).astype(numpy_dtype(dtype)), dtype), dtype)
