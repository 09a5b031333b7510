"""Torch function modes that run a problem's own code on another device than it names, or with signed values."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_SIGNED: dict[Any, Any] = {torch.rand: torch.randn, torch.rand_like: torch.randn_like}
_UNSIGNED = {signed: each for each, signed in _SIGNED.items()}


class OnDevice(TorchFunctionMode):
    """Redirects `.cuda()`, `.to("cuda")` and `device="cuda"` to the given device."""

    def __init__(self, device: str | torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._device == "meta":  # there, torch implements randn in Python, which costs seconds of imports
            func = _UNSIGNED.get(func, func)
        if func is torch.Tensor.cuda:
            return args[0].to(self._device)
        args = map(self._placed, args) if func is torch.Tensor.to else args
        return func(*args, **{name: self._placed(each) for name, each in (kwargs or {}).items()})

    def _placed(self, value: Any) -> Any:
        return self._device if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


class Signed(TorchFunctionMode):
    """Replaces `torch.rand` with `torch.randn`, so that a problem's own code draws values of both signs.

    Whatever that code does with them still happens: a triangular input stays triangular, and a softmax sums to one.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _SIGNED.get(func, func)(*args, **(kwargs or {}))
