"""Torch function modes under which CPU or meta tensors appear to be on a GPU."""

import sys
from collections.abc import Iterable
from typing import Any, ClassVar

import torch
from torch.overrides import TorchFunctionMode

from ..._compat.dispatch import call_backend, is_operator, is_overload
from ..._compat.fake_gpu import has_default_device, torch_function_enabled
from ...calls.dispatch import OperatorHook, is_plain
from ...loading.tracebacks import is_harness_module
from ...model.outcome import Cause
from ...model.stops import Skipped

GPU = torch.device("cuda", 0)

_FIRST_ADDRESS = 2**62  # no process can map it, so code that follows such a pointer harms nothing
_GAP_BYTES = 2**32  # between the made-up addresses of storages, so that one can be resized without an overlap
_MAX_READS = 100  # a judgement: ample for reading sizes, and it ends a loop that waits for a value
_GPU_ATTRIBUTES = {"device": GPU, "is_cuda": True, "is_cpu": False, "is_meta": False, "get_device": 0}
_VALUE_READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}


class FakeTensors(TorchFunctionMode):
    """A mode that puts tensors meant for `cuda` on `real_device`, and makes them report that they are on a GPU."""

    real_device: ClassVar[str]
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
        if name in _GPU_ATTRIBUTES and args and isinstance(args[0], torch.Tensor) and self.appears_on_gpu(args[0]):
            return _GPU_ATTRIBUTES[name]
        return self.call(func, name, args, kwargs or {})

    def appears_on_gpu(self, tensor: torch.Tensor) -> bool:
        raise NotImplementedError

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Runs a torch function, with `real_device` in the place of any CUDA device among its arguments."""
        if _is_custom_operator(func):
            with _GpuImplementations(self):
                return func(*args, **kwargs)
        if name in ("pin_memory", "record_stream"):
            return args[0] if name == "pin_memory" else None
        if name == "cuda":
            return args[0].to(self.real_device)
        if name == "to":
            args = tuple(self.real_device if device_type(each) == "cuda" else each for each in args)
        if device_type(kwargs.get("device")) == "cuda":
            kwargs = {**kwargs, "device": self.real_device}
        return func(*args, **({**kwargs, "pin_memory": False} if kwargs.get("pin_memory") else kwargs))


class _GpuImplementations(OperatorHook):
    """A dispatch mode that runs a custom operator's CUDA implementation, after autograd has seen the call."""

    def __init__(self, tensors: FakeTensors) -> None:
        super().__init__()
        self._tensors = tensors

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _is_custom_operator(func):
            return func(*args, **(kwargs or {}))
        with torch_function_enabled(), self._tensors:
            return call_backend(func, True, args, kwargs or {})


class CpuTensors(FakeTensors):
    """A mode in which every CPU tensor reports that it is on a GPU, except to torch and the harness."""

    real_device = "cpu"

    def appears_on_gpu(self, tensor: torch.Tensor) -> bool:
        frame: Any = sys._getframe(2)
        while frame.f_code.co_name == "__torch_function__":
            frame = frame.f_back
        return tensor.is_cpu and not bypasses_fake_device(frame.f_globals.get("__name__", ""))


class HostAndGpuTensors(CpuTensors):
    """A mode for whole programs, which tracks which CPU tensors stand for GPU ones, and copies one that is moved."""

    def appears_on_gpu(self, tensor: torch.Tensor) -> bool:
        return not _is_on_host(tensor) and super().appears_on_gpu(tensor)

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = super().call(func, name, args, kwargs)
        if not (made := _tensors_among([result])) or func.__name__ == "__get__":
            return result
        follows_another = name in ("to", "type_as") and torch.is_tensor(args[-1])
        sources = _tensors_among(args[-1:] if follows_another else (*args, *kwargs.values()))
        if place := _destination(name, args, kwargs):
            on_host = place == "cpu"
        else:
            on_host = all(map(_is_on_host, sources)) if sources else not has_default_device()
        if name in ("to", "type_as", "cuda", "cpu", "as_tensor") and result is args[0]:
            if _is_on_host(result) == on_host:
                return result
            made = [result := result.clone()]
        if on_host:
            for each in made:
                put_on_host(each)
        return result


class MetaTensors(FakeTensors):
    """A mode in which GPU tensors are meta tensors, with sizes, strides and made-up addresses but no memory."""

    real_device = "meta"

    def __init__(self) -> None:
        super().__init__()
        self.reads = 0  # how often the host has read a tensor's values, and was given zeros
        self.last_error: Exception | None = None  # the latest that a torch call raised under this mode
        self._used_bytes = 0

    def appears_on_gpu(self, tensor: torch.Tensor) -> bool:
        return tensor.is_meta

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            if args and isinstance(tensor := args[0], torch.Tensor) and tensor.is_meta:
                if name == "data_ptr":
                    return self._address(tensor)
                if name in _VALUE_READS or (name == "to" and _destination(name, args, kwargs) == "cpu"):
                    return func(self._read(tensor), *args[1:], **kwargs)
            return super().call(func, name, args, kwargs)
        except Exception as error:
            self.last_error = error
            raise

    def _address(self, tensor: torch.Tensor) -> int:
        """Returns a made-up `data_ptr`. It keeps alignment, which Triton specialises on, and overlap between views."""
        storage = tensor.untyped_storage()
        if "address" not in vars(storage):
            vars(storage)["address"] = _FIRST_ADDRESS + self._used_bytes
            self._used_bytes = (self._used_bytes + (storage.nbytes() // _GAP_BYTES + 2) * _GAP_BYTES) % (
                _FIRST_ADDRESS // 2
            )
        return int(vars(storage)["address"] + tensor.storage_offset() * tensor.itemsize)

    def _read(self, tensor: torch.Tensor) -> torch.Tensor:
        """Returns zeros in place of a meta tensor's values. Raises `Skipped` after too many such reads."""
        self.reads += 1
        if self.reads > _MAX_READS:
            raise Skipped(Cause.NEEDS_DATA, "its launches depend on what its tensors hold")
        return torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)


def bypasses_fake_device(module: str) -> bool:
    """Whether code in this module is told a tensor's real device. torch and the harness would use a missing GPU."""
    return f"{module}.".startswith("torch.") or is_harness_module(module)


def device_type(value: object) -> str | None:
    """Returns the type of device that a value names, such as "cuda" for "cuda:0" or 0, or None if it names none."""
    if type(value) is int:
        return "cuda"
    return str(value).partition(":")[0] if isinstance(value, str | torch.device) else None


def _destination(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
    """Returns the type of device that a torch call asks for, or None if it names none."""
    if name in ("cuda", "cpu"):
        return name
    candidates = [*args[1:], kwargs.get("device")] if name == "to" else [kwargs.get("device")]
    return next(filter(None, map(device_type, candidates)), None)


def put_on_host(tensor: torch.Tensor) -> torch.Tensor:
    """Marks a tensor's storage as host memory, so that it does not appear to be on the GPU. Returns the tensor."""
    if is_plain(tensor):
        vars(tensor.untyped_storage())["on_host"] = True
    return tensor


def _tensors_among(values: Iterable[Any]) -> list[torch.Tensor]:
    """Returns the tensors among values and their lists. It looks one level deep, since it runs for every torch call."""
    flat = (x for each in values for x in (each if isinstance(each, list | tuple) else (each,)))
    return [each for each in flat if isinstance(each, torch.Tensor)]


def _is_on_host(tensor: torch.Tensor) -> bool:
    return is_plain(tensor) and "on_host" in vars(tensor.untyped_storage())


def _is_custom_operator(func: Any) -> bool:
    if not is_operator(func):
        return False
    overload: Any = func if is_overload(func) else getattr(func, "default", None)
    return is_overload(overload) and overload.namespace not in ("aten", "prims", "profiler")
