"""Torch function modes under which CPU or meta tensors appear to be on a GPU."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from types import FrameType
from typing import Any, ClassVar

import torch
from torch.overrides import TorchFunctionMode

from ..._compat.dispatch import call_backend, has_cuda_kernel_in_python, is_operator, is_overload, runs_on_cpu
from ..._compat.fake_gpu import has_default_device, torch_function_enabled, wrap_backward
from ...calls.dispatch import OperatorHook, is_plain, tensors_in
from ...loading.tracebacks import is_harness_module, module_of
from ...model.outcome import Cause
from ...model.stops import Skipped
from .placement import (
    bypasses_fake_device,
    destination,
    device_type,
    goes_to_host,
    is_on_host,
    is_pageable,
    moved,
    put_on_gpu,
    put_on_host,
    spells_cpu,
    tensors_among,
    torch_caller,
)

GPU = torch.device("cuda", 0)

_FIRST_ADDRESS = 2**62  # no process can map it, so code that follows such a pointer harms nothing
_GAP_BYTES = 2**32  # between the made-up addresses of storages, so that one can be resized without an overlap
_MAX_READS = 100  # a judgement: ample for reading sizes, and it ends a loop that waits for a value
_GPU_ATTRIBUTES = {"device": GPU, "is_cuda": True, "is_cpu": False, "is_meta": False, "get_device": 0}
_MOVES = {"to", "type", "type_as", "cuda", "cpu", "pin_memory", "as_tensor", "asarray"}  # no-ops with one device
_VALUE_READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}


class _Mode(TorchFunctionMode):
    """A torch function mode that stays in force inside a backward and inside a custom operator."""

    entered: ClassVar[list["_Mode"]] = []

    def __enter__(self) -> Any:
        _follow_into_backward()
        self.entered.append(self)
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *error: Any) -> None:
        self.entered.pop()
        super().__exit__(*error)  # type: ignore[no-untyped-call]


class FakeTensors(_Mode):
    """A mode that puts tensors meant for `cuda` on `real_device`, and makes them report that they are on a GPU."""

    real_device: ClassVar[str]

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
            with _Implementations(self):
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


class _Implementations(OperatorHook):
    """A dispatch mode that runs a custom operator under a function mode, after autograd has seen the call.

    With fake tensors, it runs the operator's CUDA implementation, unless that is compiled or every argument is on the
    host, and there is one for the CPU.
    """

    def __init__(self, mode: _Mode) -> None:
        super().__init__()
        self._mode = mode

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not _is_custom_operator(func) or any(each is not torch.Tensor for each in types):
            return func(*args, **(kwargs or {}))  # a subclass, such as torch's FakeTensor, may have no memory
        tensors = tensors_in((args, kwargs))
        suits_cuda = has_cuda_kernel_in_python(func) and not (tensors and all(map(is_on_host, tensors)))
        on_gpu = isinstance(self._mode, FakeTensors) and (suits_cuda or not runs_on_cpu(func))
        with torch_function_enabled(), self._mode:
            return call_backend(func, on_gpu, args, kwargs or {})


class CpuTensors(FakeTensors):
    """A mode in which a CPU tensor reports that it is on a GPU, unless the code under the mode put it on the host.

    torch and the harness are told the real device. A move between the host and the GPU makes a copy.
    """

    real_device = "cpu"

    def appears_on_gpu(self, tensor: torch.Tensor) -> bool:
        return not bypasses_fake_device(module_of(torch_caller())) and tensor.is_cpu and not is_on_host(tensor)

    def means_host(self, caller: FrameType) -> bool:
        """Whether a caller that names the CPU as a device would do so on a machine with a GPU."""
        return spells_cpu(caller)

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = super().call(func, name, args, kwargs)
        if not (made := _placed_by(func, result)):
            return result
        on_host = goes_to_host(name, args, kwargs, lambda: self.means_host(torch_caller()))
        # torch also pins the target of an asynchronous copy from the GPU.
        is_pinned = name == "pin_memory" or bool(kwargs.get("pin_memory") or kwargs.get("non_blocking"))
        operands = tensors_among((*args, *kwargs.values()))
        if name in _MOVES and any(result is each for each in operands):
            if is_on_host(result) == on_host and not (name == "pin_memory" and is_pageable(result)):
                return result
            made = [result := moved(result)]
        if on_host:
            for each in _new_among(made, operands):
                put_on_host(each, is_pinned)
        return result


class HostAndGpuTensors(CpuTensors):
    """`CpuTensors` for a whole program, which has seen a GPU from its start, and so means the host by "cpu"."""

    has_used_gpu: ClassVar[bool] = False  # until then, the program may be written for the interpreter's CPU tensors

    def means_host(self, caller: FrameType) -> bool:
        # torch takes the CPU from a tensor that stands for a GPU one, except where `Module.to` passes a device on.
        return module_of(caller) == torch.nn.Module.__module__ or not bypasses_fake_device(module_of(caller))

    def call(self, func: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.has_used_gpu and (has_default_device() or destination(name, args, kwargs) == "cuda"):
            HostAndGpuTensors.has_used_gpu = True
        return super().call(func, name, args, kwargs)


class HostWatch(_Mode):
    """A mode that changes no call, and notes the lines that may make a tensor on the host if there is a GPU.

    Only fake tensors can tell for sure, since a wrapper may move a tensor if it sees a GPU. It marks a tensor that is
    made with no device, so that they also recognise one which the wrapper has kept.
    """

    def __init__(self) -> None:
        super().__init__()
        self.lines: set[tuple[str, int]] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if torch.compiler.is_compiling():
            return func(*args, **(kwargs or {}))
        with _Implementations(self) if _is_custom_operator(func) else nullcontext():
            result = func(*args, **(kwargs := kwargs or {}))
        if made := _placed_by(func, result):
            self._note(getattr(func, "__name__", ""), args, kwargs, made)
        return result

    def _note(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any], made: list[torch.Tensor]) -> None:
        caller = torch_caller()
        on_host = goes_to_host(name, args, kwargs, lambda: spells_cpu(caller))
        if on_host:
            self.lines.add((caller.f_code.co_filename, caller.f_lineno))
        if on_host and not destination(name, args, kwargs):
            for each in _new_among(made, tensors_among((*args, *kwargs.values()))):
                put_on_host(each)
        elif (name in _MOVES and not on_host) or destination(name, args, kwargs):
            put_on_gpu(made[0])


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
                if name in _VALUE_READS or (name == "to" and destination(name, args, kwargs) == "cpu"):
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


def has_fake_gpu() -> bool:
    """Whether a `FakeTensors` mode is active."""
    return any(isinstance(each, FakeTensors) for each in _Mode.entered)


def tells_host_from_gpu() -> bool:
    """Whether a tensor that is marked as being on the host would be there with a real GPU too."""
    modes = (each for each in _Mode.entered if isinstance(each, CpuTensors))
    return any(not isinstance(each, HostAndGpuTensors) or each.has_used_gpu for each in modes)


@contextmanager
def numpy_on_host(lines: set[tuple[str, int]] | None = None) -> Iterator[None]:
    """Marks what `torch.from_numpy` returns in the block, which no mode sees, and adds its callers to `lines`."""
    original = torch.from_numpy

    def from_numpy(ndarray: Any) -> torch.Tensor:
        if is_harness_module(module_of(caller := sys._getframe(1))) or not _Mode.entered:
            return original(ndarray)
        if lines is not None:
            lines.add((caller.f_code.co_filename, caller.f_lineno))
        return put_on_host(original(ndarray))

    torch.from_numpy = from_numpy
    try:
        yield
    finally:
        torch.from_numpy = original


@cache
def _follow_into_backward() -> None:
    """Enters the latest mode again for each backward, since torch leaves a mode while that handles `backward`."""
    wrap_backward(lambda: _Mode.entered[-1] if _Mode.entered else nullcontext())


def _placed_by(func: Any, result: Any) -> list[torch.Tensor]:
    """Returns the tensors of a result whose place the call decides. The harness's own always count as on the GPU."""
    made = tensors_among([result])
    if not made or getattr(func, "__name__", "") == "__get__" or _is_custom_operator(func):
        return []
    return [] if is_harness_module(module_of(torch_caller())) else made


def _new_among(made: list[torch.Tensor], operands: list[torch.Tensor]) -> list[torch.Tensor]:
    """Returns the tensors that share no operand's storage, as a view and the result of an in-place call do."""
    storages = [each.untyped_storage() for each in operands if is_plain(each)]
    return [x for x in made if is_plain(x) and not any(x.untyped_storage() is each for each in storages)]


def _is_custom_operator(func: Any) -> bool:
    if not is_operator(func):
        return False
    overload: Any = func if is_overload(func) else getattr(func, "default", None)
    return is_overload(overload) and overload.namespace not in ("aten", "prims", "profiler")
