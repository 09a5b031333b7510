"""Tensors that say they are on a GPU, and are somewhere else."""

import sys
from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from ...calls.dispatch import OperatorHook, is_plain
from ...loading.tracebacks import is_harness_module
from ...model.outcome import Cause
from ...model.stops import Skipped

GPU = torch.device("cuda", 0)

_FIRST_ADDRESS = 2**62  # no process can map it, so code that follows such a pointer harms nothing
_GAP = 2**32  # for a storage to grow into
_MOST_READS = 100  # a loop that waits for a value would never end
_ANSWERS = {"device": GPU, "is_cuda": True, "is_cpu": False, "is_meta": False, "get_device": 0}
_READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}


class FakeTensors(TorchFunctionMode):
    """While it is entered, whatever asks for `cuda` gets `home`."""

    home: ClassVar[str]
    entered: ClassVar[list["FakeTensors"]] = []

    def __enter__(self) -> Any:
        self.entered.append(self)
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *error: Any) -> None:
        self.entered.pop()
        super().__exit__(*error)  # type: ignore[no-untyped-call]

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        if name in _ANSWERS and args and isinstance(args[0], torch.Tensor) and self.claims(args[0]):
            return _ANSWERS[name]
        return self.call(func, name, args, kwargs or {})

    def claims(self, tensor: torch.Tensor) -> bool:
        raise NotImplementedError

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if _is_custom_operator(func):
            with _GpuImplementations(self):
                return func(*args, **kwargs)
        if name in ("pin_memory", "record_stream"):
            return args[0] if name == "pin_memory" else None
        if name == "cuda":
            return args[0].to(self.home)
        if name == "to":
            args = tuple(self.home if device_type(each) == "cuda" else each for each in args)
        if device_type(kwargs.get("device")) == "cuda":
            kwargs = {**kwargs, "device": self.home}
        return func(*args, **({**kwargs, "pin_memory": False} if kwargs.get("pin_memory") else kwargs))


class _GpuImplementations(OperatorHook):
    """Runs a custom operator as it would run on a GPU. This comes after autograd has seen the call."""

    def __init__(self, tensors: FakeTensors) -> None:
        super().__init__()
        self._tensors = tensors

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _is_custom_operator(func):
            return func(*args, **(kwargs or {}))
        with torch._C._EnableTorchFunction(), self._tensors:
            return func.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA), *args, **(kwargs or {}))


class CpuTensors(FakeTensors):
    """Every tensor says that it is on the GPU. torch and the harness are told the truth."""

    home = "cpu"

    def claims(self, tensor: torch.Tensor) -> bool:
        frame: Any = sys._getframe(2)
        while frame.f_code.co_name == "__torch_function__":
            frame = frame.f_back
        return tensor.is_cpu and not knows_better(frame.f_globals.get("__name__", ""))


class HostAndGpuTensors(CpuTensors):
    """For a whole program, which has tensors of both kinds, and counts on a copy when it moves one."""

    def claims(self, tensor: torch.Tensor) -> bool:
        return not _is_on_host(tensor) and super().claims(tensor)

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = super().call(func, name, args, kwargs)
        if not (made := _tensors_among([result])) or func.__name__ == "__get__":
            return result
        follows_another = name in ("to", "type_as") and torch.is_tensor(args[-1])
        sources = _tensors_among(args[-1:] if follows_another else (*args, *kwargs.values()))
        if place := destination(name, args, kwargs):
            on_host = place == "cpu"
        else:
            on_host = all(map(_is_on_host, sources)) if sources else _device.CURRENT_DEVICE is None
        if name in ("to", "type_as", "cuda", "cpu", "as_tensor") and result is args[0]:
            if _is_on_host(result) == on_host:
                return result
            made = [result := result.clone()]
        if on_host:
            for each in made:
                put_on_host(each)
        return result


class MetaTensors(FakeTensors):
    """They have sizes, strides and no memory."""

    home = "meta"

    def __init__(self) -> None:
        super().__init__()
        self.reads = 0  # of values, which come back as zeros
        self.refusal: Exception | None = None  # the latest of torch's own
        self._used = 0

    def claims(self, tensor: torch.Tensor) -> bool:
        return tensor.is_meta

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            if args and isinstance(tensor := args[0], torch.Tensor) and tensor.is_meta:
                if name == "data_ptr":
                    return self._address(tensor)
                if name in _READS or (name == "to" and destination(name, args, kwargs) == "cpu"):
                    return func(self._read(tensor), *args[1:], **kwargs)
            return super().call(func, name, args, kwargs)
        except Exception as error:
            self.refusal = error
            raise

    def _address(self, tensor: torch.Tensor) -> int:
        """Triton specialises on alignment, and a kernel may look for overlap."""
        storage = tensor.untyped_storage()
        if "address" not in vars(storage):
            vars(storage)["address"] = _FIRST_ADDRESS + self._used
            self._used = (self._used + (storage.nbytes() // _GAP + 2) * _GAP) % (_FIRST_ADDRESS // 2)
        return int(vars(storage)["address"] + tensor.storage_offset() * tensor.itemsize)

    def _read(self, tensor: torch.Tensor) -> torch.Tensor:
        self.reads += 1
        if self.reads > _MOST_READS:
            raise Skipped(Cause.NEEDS_DATA, "its launches depend on what its tensors hold")
        return torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)


def knows_better(module: str) -> bool:
    """These would go on to use a GPU that is not there."""
    return f"{module}.".startswith("torch.") or is_harness_module(module)


def device_type(value: object) -> str | None:
    if type(value) is int:
        return "cuda"
    return str(value).partition(":")[0] if isinstance(value, str | torch.device) else None


def destination(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """The type of the device that a call names."""
    named = (name,) if name in ("cuda", "cpu") else (*(args[1:] if name == "to" else ()), kwargs.get("device"))
    return next(filter(None, map(device_type, named)), None)


def put_on_host(tensor: torch.Tensor) -> torch.Tensor:
    if is_plain(tensor):
        vars(tensor.untyped_storage())["on_host"] = True
    return tensor


def _tensors_among(values: Iterable[Any]) -> list[torch.Tensor]:
    """No operator nests them deeper, and this runs for every call of torch."""
    flat = (x for each in values for x in (each if isinstance(each, list | tuple) else (each,)))
    return [each for each in flat if isinstance(each, torch.Tensor)]


def _is_on_host(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and "on_host" in vars(tensor.untyped_storage())


def _is_custom_operator(func: Any) -> bool:
    overload = getattr(func, "default", None) if isinstance(func, torch._ops.OpOverloadPacket) else func
    return isinstance(overload, torch._ops.OpOverload) and overload.namespace not in ("aten", "prims", "profiler")
