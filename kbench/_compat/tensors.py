"""Private attributes of tensors, modules and autograd nodes."""

from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

is_all_true = torch._is_all_true  # the very operator, since a table's reference is timed


def version(tensor: torch.Tensor) -> int:
    """Returns the tensor's version counter, which every in-place operator raises. Views share one."""
    return int(tensor._version)


def storage_id(tensor: torch.Tensor) -> int:
    """Returns a number that identifies the tensor's storage. Unlike its address, that works for an empty one."""
    return int(tensor.untyped_storage()._cdata)


def is_zero_tensor(tensor: torch.Tensor) -> bool:
    """Whether this is autograd's ZeroTensor, which has no memory."""
    return tensor._is_zerotensor()


def negative_view(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a view of the same memory with the negative bit set."""
    return torch._neg_view(tensor)


def inner_tensor_names(wrapper: Any) -> list[str]:
    """Returns the names of the attributes in which a wrapper subclass holds its tensors."""
    return list(wrapper.__tensor_flatten__()[0])


def is_wrapper_subclass(value: object) -> bool:
    """Whether this is a tensor subclass that wraps other tensors and has `__tensor_flatten__`."""
    return is_traceable_wrapper_subclass(value)


def as_plain_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a subclass's elements as a `torch.Tensor`, without running the subclass's `__torch_function__`."""
    with torch._C.DisableTorchFunctionSubclass():
        return torch.Tensor.as_subclass(tensor, torch.Tensor).detach()


def own_parameters(module: torch.nn.Module) -> dict[str, Any]:
    """Returns the dict that holds a module's direct parameters. Assigning to it replaces one with any tensor."""
    return module._parameters


def own_buffers(module: torch.nn.Module) -> dict[str, Any]:
    """Returns the dict that holds a module's direct buffers."""
    return module._buffers


def module_attributes(module: torch.nn.Module) -> dict[str, Any]:
    """Returns `vars(module)`, with its parameters, buffers and children as attributes of their own."""
    attributes = dict(vars(module))
    for kind in ("_parameters", "_buffers", "_modules"):
        attributes |= attributes.pop(kind)
    return attributes


def next_node_number() -> int:
    """Returns the sequence number that this thread's next autograd node will get."""
    number: int = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
    return number


def node_number(node: Any) -> int:
    """Returns an autograd node's sequence number. Later nodes have higher ones."""
    return int(node._sequence_nr())
