"""Runs a problem's own code on another device than it names, or with values of either sign."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_SIGNED: dict[Any, Any] = {torch.rand: torch.randn, torch.rand_like: torch.randn_like}
_UNSIGNED = {signed: each for each, signed in _SIGNED.items()}


class OnDevice(TorchFunctionMode):
    """Whatever asks for `cuda` gets this device."""

    def __init__(self, device: str | torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._device == "meta":  # where torch draws these in Python, after seconds of imports
            func = _UNSIGNED.get(func, func)
        if func is torch.Tensor.cuda:
            return args[0].to(self._device)
        args = map(self._placed, args) if func is torch.Tensor.to else args
        return func(*args, **{name: self._placed(each) for name, each in (kwargs or {}).items()})

    def _placed(self, value: Any) -> Any:
        return self._device if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


class Signed(TorchFunctionMode):
    """`torch.rand` draws from the normal distribution. So a triangle stays a triangle, and a softmax sums to one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _SIGNED.get(func, func)(*args, **(kwargs or {}))
