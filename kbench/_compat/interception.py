"""What recording a call needs of torch: the stacks of modes, `custom_op` objects, autograd contexts and submodules."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._python_dispatch import _disable_current_modes

# Holds the compiled functions behind torch.nn.functional, some of which have no public name.
NATIVE_NN_MODULE = "torch._C._nn"


def active_function_modes() -> list[TorchFunctionMode]:
    """Returns the `TorchFunctionMode`s that are active in this thread."""
    return list(_get_current_function_mode_stack())


@contextmanager
def without_modes() -> Iterator[None]:
    """Hides the enclosed torch calls from every `__torch_function__` handler and dispatch mode."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield


def is_custom_op(value: object) -> bool:
    """Whether this is the result of the decorator `torch.library.custom_op`."""
    return isinstance(value, CustomOpDef)


def custom_op_function(custom_op: Any) -> Callable[..., Any]:
    """Returns the Python function that `torch.library.custom_op` decorated."""
    function: Callable[..., Any] = custom_op._init_fn
    return function


def custom_op_overload(custom_op: Any) -> Any:
    """Returns the operator in `torch.ops` that a `custom_op` dispatches through."""
    return custom_op._opoverload


def autograd_function_of(context: object) -> type | None:
    """Returns the `autograd.Function` subclass that a `ctx` belongs to, or None for any other object."""
    return getattr(context, "_forward_cls", None)


def own_children(module: torch.nn.Module) -> dict[str, Any]:
    """Returns the dict that holds a module's direct submodules. Unlike `named_children`, it keeps repeats and None."""
    return module._modules
