"""The private parts of torch's dispatcher and autograd that an operator written in Python needs."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, TypeVar

import torch
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)

_C: Any = torch._C
_Function = TypeVar("_Function", bound=Callable[..., Any])


def _bits(*keys: str) -> int:
    """Returns the bit mask of the dispatch keys with these names."""
    return sum(_C.DispatchKeySet(getattr(_C.DispatchKey, key)).raw_repr() for key in keys)


_ALWAYS_ON = _bits("BackendSelect", "ADInplaceOrView")
_WRAPPERS = _bits("Python", "Functionalize", "FuncTorchBatched", "FuncTorchGradWrapper")

# Context managers: the first skips autograd's dispatch keys, and the second turns forward-mode autograd on.
below_autograd = _C._AutoDispatchBelowAutograd
forward_mode = partial(forward_ad._set_fwd_grad_enabled, True)


def needs_dispatcher(*arguments: object) -> bool:
    """Whether anything must see this call: autograd, a mode, a transform, a tracer or a subclass."""
    if _C._dispatch_tls_local_include_set().raw_repr() & ~_ALWAYS_ON:
        return True
    return any(isinstance(x, torch.Tensor) and (not has_memory(x) or needs_derivative(x)) for x in arguments)


def needs_derivative(value: object) -> bool:
    """Whether this is a tensor that autograd tracks, in reverse or in forward mode."""
    if not isinstance(value, torch.Tensor):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None


def has_memory(value: Any) -> bool:
    """Whether this is a real tensor with its own data: no subclass, meta tensor or wrapper of a transform."""
    return type(value) in PLAIN_TYPES and not (value.is_meta or _C._dispatch_keys(value).raw_repr() & _WRAPPERS)


class Node(_SingleLevelFunction):
    """An autograd node that is made inside the dispatcher, as those of torch's own operators are.

    Unlike `torch.library.register_autograd`, this serves forward mode and `torch.func` too.
    """

    apply: ClassVar[Callable[..., torch.Tensor]]

    @classmethod
    def record(cls, compute: Callable[[], torch.Tensor], *arguments: Any) -> torch.Tensor:
        """Runs `compute` and attaches this node to its result. `compute` calls the operator again, below autograd."""
        backward, forward = torch.is_grad_enabled(), forward_ad._is_fwd_grad_enabled()

        def below() -> torch.Tensor:
            # A node's forward runs with both modes off, and a transform further out needs them as they were.
            with torch.set_grad_enabled(backward), forward_ad._set_fwd_grad_enabled(forward), below_autograd():
                return compute()

        with enable_single_level_autograd_function():
            return cls.apply(below, *arguments)


def hidden_from_dynamo(kernel: _Function) -> _Function:
    """Stops Dynamo from tracing a function, as `torch.compiler.disable` does but without its slow import."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    return kernel
