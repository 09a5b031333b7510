"""Makes torch answer as if it had the target GPU. Tensors on it are meta tensors: sizes, strides and no memory."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...model.outcome import Cause
from ...model.stops import Skipped
from ...model.targets import Target

GPU = torch.device("cuda", 0)

_FIRST_ADDRESS = 2**62  # no process can map it, so code that follows such a pointer harms nothing
_GAP = 2**32  # for a storage to grow into
_MOST_READS = 100  # a loop that waits for a value would never end
_ANSWERS = {"device": GPU, "is_cuda": True, "is_meta": False, "get_device": 0}
_READS = {"item", "tolist", "numpy", "cpu", "__bool__", "__int__", "__float__", "__index__"}


class FakeTensors(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.reads = 0  # of values, which come back as zeros
        self.refusal: Exception | None = None  # the latest of torch's own
        self._used = 0

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        try:
            return self._call(func, args, kwargs or {})
        except Exception as error:
            self.refusal = error
            raise

    def _call(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        if args and isinstance(tensor := args[0], torch.Tensor) and tensor.is_meta:
            if name in _ANSWERS:
                return _ANSWERS[name]
            if name == "data_ptr":
                return self._address(tensor)
            if name in _READS or (name == "to" and "cpu" in map(_device_type, (*args[1:], kwargs.get("device")))):
                return func(self._read(tensor), *args[1:], **kwargs)
        if func is torch.autograd.grad:  # a backward's launches must see this mode too, so it is not taken off
            return self._backward(*args, **kwargs)
        if operator := _custom_operator(func):
            with self:  # or its fake would run, which launches nothing
                return operator.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA), *args, **kwargs)
        if name == "cuda":
            return args[0].to("meta")
        if name == "to":
            args = tuple("meta" if _device_type(each) == "cuda" else each for each in args)
        if _device_type(kwargs.get("device")) == "cuda":
            kwargs = {**kwargs, "device": "meta"}
        return func(*args, **kwargs)

    def _backward(self, outputs: Any, inputs: Any, grad_outputs: Any, **options: Any) -> Any:
        with self:
            return torch.autograd.Variable._execution_engine.run_backward(
                tuple(outputs), tuple(grad_outputs), False, False, tuple(inputs), True, accumulate_grad=False
            )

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


def _device_type(value: object) -> str | None:
    if type(value) is int:
        return "cuda"
    return str(value).partition(":")[0] if isinstance(value, str | torch.device) else None


def _custom_operator(func: Any) -> Any:
    overload = getattr(func, "default", None) if isinstance(func, torch._ops.OpOverloadPacket) else func
    is_custom = isinstance(overload, torch._ops.OpOverload) and overload.namespace not in ("aten", "prims", "profiler")
    return overload if is_custom else None


def install(target: Target) -> FakeTensors:
    """For the rest of the process. Call it before any kernel is imported."""
    major, minor = target.capability
    properties = SimpleNamespace(
        name=target.model,
        major=major,
        minor=minor,
        gcnArchName=target.name,
        warp_size=target.warp,
        multi_processor_count=target.multiprocessors,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_block=target.shared_bytes if target.is_amd else 48 * 1024,
        shared_memory_per_multiprocessor=target.shared_bytes + 1024 * (not target.is_amd),  # CUDA keeps 1 KiB a block
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=2**16,
        total_memory=target.memory_bytes,
        L2_cache_size=target.l2_bytes,
        is_integrated=0,
        is_multi_gpu_board=0,
    )
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "set_device": None,
        "synchronize": None,
        "get_device_name": target.model,
        "get_device_capability": target.capability,
        "get_device_properties": properties,
        "current_stream": SimpleNamespace(cuda_stream=0, device=GPU, synchronize=lambda: None),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _unless_torch_asks(getattr(torch.cuda, name), answer))
    for name in ("__enter__", "__exit__"):
        setattr(torch.cuda.device, name, getattr(nullcontext(), name))
    torch.cuda.device.__init__ = lambda self, device: None  # type: ignore[method-assign]
    torch.version.hip = (torch.version.hip or "6.4.0") if target.is_amd else None

    private: Any = torch._C  # what fast launch paths call
    private._cuda_getDevice, private._cuda_getCurrentRawStream = lambda: 0, lambda gpu: 0
    private._dynamo.guards._empty_strided_cuda = lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device="meta"
    )
    tensors = FakeTensors()
    tensors.__enter__()  # type: ignore[no-untyped-call]
    return tensors


def _unless_torch_asks(real: Callable[..., Any], answer: object) -> Callable[..., Any]:
    """torch's own modules would go on to start a GPU that is not there."""

    def ask(*args: Any, **kwargs: Any) -> Any:
        asker = sys._getframe(1).f_globals.get("__name__", "")
        return real(*args, **kwargs) if asker.partition(".")[0] == "torch" else answer

    return ask
