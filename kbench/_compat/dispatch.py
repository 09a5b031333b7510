"""torch's dispatcher: operator objects, their schemas and decompositions, and the modes that intercept them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache, reduce
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

CAST = torch.ops.aten._to_copy.default  # what `Tensor.to` calls


class DispatchMode(TorchDispatchMode):
    """A `TorchDispatchMode` that does not import Dynamo, and under which compiled code stays compiled."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import Dynamo, which takes seconds

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or a compiled function would run eagerly, and the wrong code would be checked


def is_overload(function: object) -> bool:
    """Whether this is one overload of an operator, such as `torch.ops.aten.add.Tensor`."""
    return isinstance(function, torch._ops.OpOverload)


def is_operator(function: object) -> bool:
    """Whether this is an operator of `torch.ops`: one overload, or a packet of them such as `aten.add`."""
    return isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket)


def is_from_torch_library(function: object) -> bool:
    """Whether this is any object of torch's operator machinery, such as an operator or a `custom_op`."""
    return type(function).__module__.startswith(("torch._ops", "torch._library"))


def out_arguments(overload: Any) -> set[str]:
    """Returns the names of the arguments that an overload's schema marks as `out`."""
    return {each.name for each in overload._schema.arguments if each.is_out}


def call_backend(overload: Any, on_gpu: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls an overload's CPU or CUDA implementation directly, so that the active mode sees the operators inside."""
    key = torch._C.DispatchKey.CUDA if on_gpu else torch._C.DispatchKey.CPU
    return overload.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)


def runs_on_cpu(overload: Any) -> bool:
    """Whether an overload has an implementation for CPU tensors, which may be one for every device."""
    return bool(torch._C._dispatch_has_computed_kernel_for_dispatch_key(overload.name(), "CPU"))


def has_cuda_kernel_in_python(overload: Any) -> bool:
    """Whether `torch.library` has registered a Python function as an overload's CUDA implementation."""
    return f"{overload.name().replace('::', '/')}/CUDA" in torch.library._impls


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Keeps Dynamo from compiling a function and all that it calls, without importing Dynamo."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def is_mutable(overload: Any) -> bool:
    """Whether an overload writes to any of its arguments."""
    return bool(overload._schema.is_mutable)


def named_arguments(overload: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns all the arguments of a call by their names in the schema, with the defaults filled in."""
    defaults = {each.name: each.default_value for each in overload._schema.arguments}
    return defaults | dict(zip(defaults, args, strict=False)) | kwargs


def decomposition(overload: Any) -> Callable[..., Any] | None:
    """Returns torch's implementation of an overload in simpler operators, or None if it has none."""
    return decomposition_table.get(overload)


def softmax_backward(incoming: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Returns the gradient of a softmax's scores along the last dimension, in one fused pass."""
    return torch._softmax_backward_data(incoming, weights, -1, weights.dtype)


def overload_by_name(name: str) -> Any:
    """Returns the overload whose `str` is `name`, such as "aten.add.Tensor"."""
    return reduce(getattr, name.split("."), torch.ops)


def written_arguments(overload: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Returns the arguments of a call whose elements the overload may change."""
    return [args[index] if index < len(args) else kwargs.get(name) for index, name in _written_parameters(overload)]


@cache
def _written_parameters(overload: Any) -> list[tuple[int, str]]:
    if torch.Tag.inplace_view in overload.tags:
        return []
    updates_statistics = "batch_norm" in str(overload) and "backward" not in str(overload)  # its schema does not say so
    return [
        (index, each.name)
        for index, each in enumerate(overload._schema.arguments)
        if (each.alias_info and each.alias_info.is_write) or (updates_statistics and each.name.startswith("running_"))
    ]


def is_tracing() -> bool:
    """Whether `make_fx` is recording the operators that run, as it does inside FlexAttention's backward."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def is_in_backward() -> bool:
    """Whether this thread is running a node of autograd's backward pass."""
    return bool(torch._C._current_graph_task_id() != -1)


def without_dispatch_modes() -> AbstractContextManager[Any]:
    """Returns a context in which the active dispatch modes see nothing. One that is entered inside it works."""
    return _disable_current_modes() if torch._C._len_torch_dispatch_stack() else nullcontext()
