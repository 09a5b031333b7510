"""The kernels' use of Triton's internals: a direct launch, and fixes to its cache key and its interpreter.

The direct launch leaves out `kernel[grid](...)`, and is used only for the releases that it was tested with.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import triton

OLDEST, NEWEST = (3, 6), (3, 9)
SCRATCH_POINTERS = 2  # the parameters that Triton appends to every kernel's own; null unless it uses scratch memory


class LoadedKernel(NamedTuple):
    """What the CUDA driver needs to launch a kernel that Triton has compiled and loaded."""

    function: int  # the CUfunction
    shared_bytes: int
    settings: object  # Triton's runtime knobs, which hold its launch hooks


def loaded_kernel(compiled: Any) -> LoadedKernel | None:
    """Returns the driver's view of a compiled kernel, or None if only Triton's own launcher can launch it."""
    if not OLDEST <= tuple(map(int, triton.__version__.split(".")[:2])) <= NEWEST:
        return None
    try:
        if type(compiled.run).__name__ != "CudaLauncher" or _needs_more_than_arguments(compiled.run):
            return None
        return LoadedKernel(compiled.function, compiled.metadata.shared, triton.knobs.runtime)
    except AttributeError:  # a fork of Triton
        return None


def hash_callees_first(kernel: Any) -> str:
    """Makes a kernel's cache key independent of which kernels this process ran before, and returns that key.

    Triton 3.6 includes a callee's constants in the key only if that callee already has a key. Another order of
    launches would then miss the cache on disk.
    """
    if kernel.hash is None:
        for callee in map(kernel.fn.__globals__.get, kernel.fn.__code__.co_names):
            if isinstance(callee, triton.JITFunction) and callee is not kernel:
                hash_callees_first(callee)
    return str(kernel.cache_key)


@contextmanager
def typed_comparisons() -> Iterator[None]:
    """Makes the interpreter give a comparison the type int1, as the compiler does.

    Unpatched, a comparison keeps its operands' type. `vector_mask & (scalar != 0)` then holds integers, which
    Triton 3.9 refuses as a mask.
    """
    from triton.runtime.interpreter import interpreter_builder as builder

    def binary_op(*arguments: Any) -> Any:
        result = type(builder).binary_op(builder, *arguments)
        if result.data.dtype == bool:
            result.dtype = triton.language.int1
        return result

    builder.binary_op = binary_op
    try:
        yield
    finally:
        del builder.binary_op


def _needs_more_than_arguments(launcher: Any) -> bool:
    return bool(launcher.global_scratch_size or launcher.profile_scratch_size or getattr(launcher, "gsan_enabled", 0))
