"""The ways in which Python code can change what torch's operators do, without assigning to any attribute."""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

# torch itself adds kernels for Meta and FuncTorchBatched, when Dynamo or vmap is first used.
_ON_REAL_TENSORS = re.compile(r"aten/.*/(CPU|CUDA|Auto.*|Composite.*|)")


def aten_overrides() -> set[str]:
    """Returns the kernels that `torch.library` has registered for ATen operators, as in "aten/add.Tensor/CPU"."""
    return set(filter(_ON_REAL_TENSORS.fullmatch, torch.library._impls))


def active_modes() -> list[Any]:
    """Returns the `TorchFunctionMode`s and `TorchDispatchMode`s that this thread is in."""
    return [*_get_current_function_mode_stack(), *_get_current_dispatch_mode_stack()]


def operator_path(value: object) -> str | None:
    """Returns the path of a namespace, an operator or an overload below `torch.ops`, or None for anything else."""
    if isinstance(value, torch._ops._OpNamespace):
        return str(value.name)
    return str(value) if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket) else None


@contextmanager
def without_modes() -> Iterator[None]:
    """Switches off every torch function mode and dispatch mode inside the block."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def fresh_alias(tensor: torch.Tensor) -> torch.Tensor:
    """Detaches a tensor by torch's own method, even if the tensor has an attribute of that name."""
    return torch._C.TensorBase.detach(tensor)


def without_function_modes() -> AbstractContextManager[Any]:
    return torch._C.DisableTorchFunction()
