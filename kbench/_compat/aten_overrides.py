"""Reaches torch's own kernels while a library, such as FlagGems, has replaced them through `torch.library`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch

Kernel = Callable[..., Any]


class FakeGpu(NamedTuple):
    """What it takes to run a CUDA kernel's replacement on the CPU tensors that stand for a GPU's."""

    holds: Callable[[Any], bool]  # any of these arguments
    visible: Callable[[], AbstractContextManager[Any]]


_wants_torchs = ContextVar("wants_torchs", default=False)


@contextmanager
def torchs_own_kernels() -> Iterator[None]:
    """Bypasses the replacements that were registered after `keep_replaced_kernels`, inside the block."""
    token = _wants_torchs.set(True)
    try:
        yield
    finally:
        _wants_torchs.reset(token)


def keep_replaced_kernels(fake_gpu: FakeGpu | None = None) -> None:
    """Has each later replacement of an ATen operator's CPU or CUDA kernel keep the original within reach."""
    library_class: Any = torch.library.Library
    register = library_class.impl

    def impl(library: Any, op_name: Any, fn: Kernel, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        if library.ns != "aten" or key not in ("CPU", "CUDA") or fn is torch.library.fallthrough_kernel:
            register(library, op_name, fn, dispatch_key, **options)
            return
        name = op_name if not isinstance(op_name, str) or "::" in op_name else f"aten::{op_name}"
        with_keys = fn if options.pop("with_keyset", False) else lambda keys, /, *args, **kwargs: fn(*args, **kwargs)
        register(library, op_name, _either(name, key, with_keys), key, with_keyset=True, **options)
        if key == "CUDA" and fake_gpu:
            on_cpu = _either(name, "CPU", with_keys, *fake_gpu)
            register(library, op_name, on_cpu, "CPU", with_keyset=True, **options)

    library_class.impl = impl


def _either(
    name: Any,
    key: str,
    replacement: Kernel,
    applies: Callable[[Any], bool] = lambda arguments: True,
    context: Callable[[], AbstractContextManager[Any]] = nullcontext,
) -> Kernel:
    """Returns a kernel that calls the `replacement` in a `context`, or the one that is registered now."""
    original: Any = None
    with suppress(RuntimeError):  # torch has none
        original = torch.library.get_kernel(name, key)

    def kernel(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        if original and (_wants_torchs.get() or not applies((args, kwargs))):
            with torchs_own_kernels():  # for its temporaries too
                return original.call_boxed(keys, *args, **kwargs)
        with context():
            return replacement(keys, *args, **kwargs)

    return kernel
