"""Process-wide state of torch that has no public interface: streams, precision flags, Dynamo and build locks."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.utils.file_baton import FileBaton


def stall_current_stream(cycles: int) -> None:
    """Queues a kernel that spins for so many GPU clock cycles."""
    torch.cuda._sleep(cycles)


@contextmanager
def on_stream_switch(listener: Callable[[int], None]) -> Iterator[None]:
    """Calls `listener(stream_id)` whenever Python code has made a CUDA stream current."""
    switch = torch._C._cuda_setStream

    def switch_and_tell(**stream: Any) -> None:
        switch(**stream)
        listener(stream["stream_id"])

    torch._C._cuda_setStream = switch_and_tell  # type: ignore[assignment]
    try:
        yield
    finally:
        torch._C._cuda_setStream = switch


@contextmanager
def on_graph_pool(listener: Callable[[bool], None]) -> Iterator[None]:
    """Calls `listener(True)` when torch.compile starts to allocate in a CUDA graph's pool, and `listener(False)` after.

    It does so in the eager run that warms a graph up, and raises if a tensor other than the outputs is left there.
    """

    def telling(function: Callable[..., Any], is_inside: bool) -> Callable[..., Any]:
        def call_and_tell(*args: Any) -> None:
            function(*args)
            listener(is_inside)

        return call_and_tell

    names = {"_cuda_beginAllocateCurrentThreadToPool": True, "_cuda_endAllocateToPool": False}
    originals = {name: getattr(torch._C, name) for name in names}
    vars(torch._C).update({name: telling(originals[name], is_inside) for name, is_inside in names.items()})
    try:
        yield
    finally:
        vars(torch._C).update(originals)


def set_cudnn_allow_tf32(allowed: bool) -> None:
    """Sets `torch.backends.cudnn.allow_tf32`, even after a test suite has frozen the flags."""
    torch._C._set_cudnn_allow_tf32(allowed)


def loaded_dynamo() -> Any:
    """Returns the module `torch._dynamo`, or None if nothing has imported it. The import takes seconds."""
    return sys.modules.get("torch._dynamo")


def uncompiled() -> AbstractContextManager[object]:
    """Returns a context in which functions under `torch.compile` run eagerly. It does not import Dynamo."""
    return torch.compiler.set_stance("force_eager") if loaded_dynamo() else nullcontext()


def quiet_vmap(function: Callable[[torch.Tensor], Any], batch: torch.Tensor) -> Any:
    """Returns `torch.vmap(function)(batch)`, with no warning on stderr for an operator that it runs in a loop."""
    functorch: Any = torch._C._functorch
    functorch._set_vmap_fallback_warning_enabled(False)
    try:
        return torch.vmap(function)(batch)
    finally:
        functorch._set_vmap_fallback_warning_enabled(True)


def whole_batch(tensor: torch.Tensor) -> torch.Tensor:
    """Under `torch.vmap`, returns the plain tensor that holds all of a batched one's memory. Any other is returned."""
    functorch: Any = torch._C._functorch
    plain: torch.Tensor = functorch.get_unwrapped(tensor) if functorch.is_batchedtensor(tensor) else tensor
    return plain


def on_build_lock_wait(listener: Callable[[str], None]) -> None:
    """Calls `listener(path)` when `cpp_extension` starts to wait for a lock file, and `listener("")` afterwards."""
    wait = FileBaton.wait

    def tell_and_wait(baton: FileBaton) -> None:
        listener(str(baton.lock_file_path))
        wait(baton)
        listener("")

    FileBaton.wait = tell_and_wait  # type: ignore[method-assign, assignment]
