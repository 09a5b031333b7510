"""Triton's interpreter: its builder, its raw memory accesses, and the kernels that `triton.jit` makes for it.

The builder is the one object through which the interpreter does every operation, such as `create_add`. Operands are
`TensorHandle`s, each with a NumPy array `data`, a Triton `dtype` and a dict `attr` that is free for annotations.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import triton.language as tl
from triton._C.libtriton import interpreter as native
from triton.backends.nvidia.compiler import CUDAOptions
from triton.runtime import interpreter, jit

from .jit_functions import jit_function

TensorHandle = interpreter.TensorHandle
builder: Any = interpreter.interpreter_builder

_BuilderT = TypeVar("_BuilderT", bound="Builder")
_NUMPY_DTYPES = {
    name: interpreter._get_np_dtype(tl.dtype(name))
    for name in (*tl.dtype.SINT_TYPES, *tl.dtype.UINT_TYPES, *tl.dtype.FP_TYPES)
}
_POINTER_DTYPE = np.dtype(np.uint64)


class Builder(interpreter.InterpreterBuilder):  # type: ignore[misc]
    """The base of classes that override the interpreter's operations. Only `builder` is ever an instance."""

    grid_idx: tuple[int, int, int]  # the ID of the program that is running

    @classmethod
    def activate(cls: type[_BuilderT]) -> _BuilderT:
        """Changes the class of Triton's builder to this one, and returns the builder."""
        builder.__class__ = cls
        return builder  # type: ignore[no-any-return]

    @staticmethod
    def is_volatile_load(options: tuple[Any, ...], named: dict[str, Any]) -> bool:
        """Whether the arguments after `other` in a call of `create_masked_load` ask for a volatile load."""
        return bool(named["is_volatile"] if "is_volatile" in named else options[-1])


class Reduction(interpreter.ReduceOps):  # type: ignore[misc]
    """The interpreter's `tl.reduce`. It leaves a combining function that NumPy lacks to `generic_reduce`."""


class Scan(interpreter.ScanOps):  # type: ignore[misc]
    """The interpreter's `tl.associative_scan`. It leaves a combining function that NumPy lacks to `generic_scan`."""


class FakeCompiledKernel:
    """Stands in for the `CompiledKernel` that a launch or a `warmup` returns on a GPU."""

    # A wrapper may size its grid by these figures and by `metadata.shared`, so they are plausible for a small kernel.
    n_regs, n_spills, n_max_threads = 32, 0, 1024

    def __init__(self, kernel: Any, options: dict[str, Any]) -> None:
        self.name, self._kernel, self._options = kernel.fn.__name__, kernel, options
        self.metadata = SimpleNamespace(name=self.name, shared=1024, num_warps=options.get("num_warps", 4))

    def _init_handles(self) -> None:
        """Does nothing, since there is no binary to load. Triton's tutorials call this method."""

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        def launch(*args: Any, stream: Any = None) -> None:
            rest = {name: self._options[name] for name in self._kernel.arg_names[len(args) :] if name in self._options}
            self._kernel[grid](*args, **rest)

        return launch


class KernelCall(NamedTuple):
    """One call `kernel[grid](*args, **kwargs)` of an interpreted kernel."""

    function: Any  # the Python function under `@triton.jit`
    grid: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    pre_run_hooks: list[Callable[..., Any]]
    kernel: Any  # what `triton.jit` made of the function


def take_over_kernels(
    on_define: Callable[[Any], None],
    launch: Callable[[KernelCall], None],
    rewrite: Callable[[Any], Callable[..., Any]],
) -> None:
    """Replaces how interpreted `@triton.jit` functions run, for the rest of the process.

    `on_define(function)` is told of each new one, `launch(call)` makes each launch, and `rewrite(function)` returns
    what to run when one kernel calls another.
    """
    builder.options = replace(
        builder.options,
        sanitize_overflow=False,  # computed, and asserted only in debug mode
        allowed_dot_input_precisions=CUDAOptions.allowed_dot_input_precisions,
    )
    interpreter._get_np_dtype = numpy_dtype
    kernel_class = interpreter.InterpretedFunction
    original_init = kernel_class.__init__

    def define(kernel: Any, function: Any, **options: Any) -> None:
        on_define(function)
        original_init(kernel, function, **options)

    def run(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> FakeCompiledKernel:
        if not warmup:
            launch(KernelCall(kernel.fn, grid, args, kwargs, kernel.pre_run_hooks, kernel))
        return FakeCompiledKernel(kernel, kwargs)

    def attribute(kernel: Any, name: str) -> Any:
        """Serves a library's own launcher, which looks for the `JITFunction` under its decorators, and reads it."""
        return jit.JITFunction if name == "__class__" else object.__getattribute__(kernel, name)

    kernel_class.__getattribute__ = attribute
    kernel_class.__getattr__ = lambda kernel, name: getattr(jit_function(kernel), name)
    kernel_class.__init__ = define
    kernel_class.run = run
    kernel_class.__call__ = lambda kernel, /, *args, **kwargs: rewrite(kernel.fn)(*args, **kwargs)


def is_interpreter_error(error: Exception, raised_in: Path) -> bool:
    """Whether an exception was raised by the interpreter's own code, or names an operation that its builder lacks."""
    if isinstance(error, AttributeError) and error.obj is builder:
        return True
    return raised_in == Path(interpreter.__file__) or raised_in.parent == Path(__file__).parent


def numpy_dtype(dtype: Any) -> Any:
    """Returns the NumPy dtype that holds a Triton dtype. Triton's own function rebuilds its table for each call."""
    return _NUMPY_DTYPES.get(dtype.scalar.name, _POINTER_DTYPE)


def read_memory(addresses: Any, dtype: Any) -> Any:
    """Returns the values at an array of host addresses, with no check."""
    return native.load(addresses, np.ones(addresses.shape, bool), np.zeros(addresses.shape, dtype), np.dtype(dtype))


def write_memory(addresses: Any, values: Any) -> None:
    """Stores values at an array of host addresses, with no check."""
    native.store(addresses, values, np.ones(addresses.shape, bool))


class ParameterType(NamedTuple):
    """What the annotation of a kernel's parameter tells the compiler."""

    is_constexpr: bool
    name: str  # such as "i64" or "*fp32"; empty if the argument decides


def parameter_type(parameter: inspect.Parameter) -> ParameterType:
    parsed = jit.KernelParam(0, parameter, False, False)
    return ParameterType(parsed.is_constexpr, parsed.annotation_type)


class Specialisation(NamedTuple):
    """What the compiler may assume of a runtime argument."""

    of_one: bool  # an integer of 1 becomes a constant
    of_alignment: bool  # it knows whether 16 divides an integer or an address


def specialisation(kernel: Any, name: str) -> Specialisation:
    """Returns what the options of `triton.jit` leave the compiler to assume of an interpreted kernel's parameter."""
    names = {name, kernel.arg_names.index(name)}
    at_all, aligned = (
        names.isdisjoint(kernel.kwargs.get(each) or ())
        for each in ("do_not_specialize", "do_not_specialize_on_alignment")
    )
    return Specialisation(at_all, at_all and aligned)


def argument_dtype(value: Any, type_name: str = "") -> Any:
    """Returns the Triton dtype of a kernel's argument: the named type, or else the one that the compiler infers."""
    return tl.str_to_ty(type_name or jit.mangle_type(value), None)


def descriptor_argument(descriptor: Any, address: int) -> Any:
    """Converts a host `TensorDescriptor` to the value that a kernel gets, with `address` as its base pointer."""
    converted = interpreter._implicit_cvt(descriptor)
    converted.handle.base.data = np.array([address], np.uint64)
    return converted


def descriptor_fields(value: object) -> list[Any] | None:
    """Returns the base, shape and strides of a tensor descriptor inside a kernel, or None for any other value."""
    if isinstance(value, interpreter.TensorDescHandle):
        return [value.base, value.shape, value.strides]
    return None


def reinterpreted_base(argument: object) -> Any:
    """Returns the tensor that `triton.reinterpret` wrapped, or None if the argument is no such wrapper."""
    return argument.base if isinstance(argument, jit.TensorWrapper) else None
