"""A dispatch mode that sees each torch operator that a function calls, and predicates on the tensors that it sees."""

from functools import cache
from typing import Any

import torch

from .._compat.dispatch import DispatchMode, call_backend, hide_from_dynamo, is_overload
from .._compat.tensors import is_zero_tensor

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
UNINITIALISED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class OperatorHook(DispatchMode):
    """A dispatch mode that calls `handle` for each ATen operator, those inside a custom operator included."""

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs in the place of an operator, and must return its result."""
        raise NotImplementedError

    def bypass(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs a call whose inner operators cannot be seen, such as one on a tensor subclass."""
        return operator(*args, **kwargs)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not is_overload(func) or any(each is not torch.Tensor for each in types):
            return self.bypass(func, args, kwargs)
        if func.namespace == "aten":
            return self.handle(func, args, kwargs)
        tensors = tensors_in((args, kwargs))
        if not tensors or not all(map(is_plain, tensors)):
            return self.bypass(func, args, kwargs)
        with self:
            return call_backend(func, any(each.is_cuda for each in tensors), args, kwargs)


# Dynamo would otherwise compile the hook, and each operator with it, wherever compiled code runs a part eagerly.
hide_from_dynamo(OperatorHook.__torch_dispatch__)


@cache
def name_of(operator: Any) -> str:
    """Returns an operator's name without its overload or trailing underscore: "add" for `aten.add_.Tensor`."""
    name: str = operator.overloadpacket.__name__.removesuffix("_")
    return name


@cache
def has_tag(operator: Any, tag: torch.Tag) -> bool:
    """Whether an operator has a tag. It is cached, since comparing tags is slow."""
    return tag in operator.tags


def holds_floats(tensor: torch.Tensor) -> bool:
    """Whether a tensor's dtype is floating-point or complex, fp8 included."""
    return tensor.is_floating_point() or tensor.is_complex()


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Returns the tensors in nested lists, tuples and dicts. Hooks call it for each operator, so it avoids pytree."""
    if isinstance(value, list | tuple | dict):
        return [x for each in (value.values() if isinstance(value, dict) else value) for x in tensors_in(each)]
    return [value] if isinstance(value, torch.Tensor) else []


def span(tensor: torch.Tensor) -> int:
    """Returns the number of storage elements from a tensor's first element to its last, both included."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return last + 1 if tensor.numel() else 0


def bits(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a tensor's elements as integers of the same size. A complex one gives two."""
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    return tensor.detach().resolve_neg().view(_WORDS[tensor.itemsize])


def storage_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a view of a tensor's whole storage as flat bytes."""
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a tensor is dense and strided, of no subclass, and has real memory on a CPU or a GPU."""
    return (
        type(tensor) in PLAIN_TYPES
        and tensor.layout is torch.strided
        and (tensor.is_cpu or tensor.is_cuda)
        and not (tensor.is_nested or tensor.is_quantized or is_zero_tensor(tensor))
    )


def is_new(result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether an operator returned one tensor, in memory that it allocated."""
    if not (isinstance(result, torch.Tensor) and is_plain(result) and result.numel()):
        return False
    address = result.untyped_storage().data_ptr()
    return all(is_plain(each) and each.untyped_storage().data_ptr() != address for each in tensors_in((args, kwargs)))
