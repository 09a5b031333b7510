"""Loading and launching CUDA kernels through the driver.

Every kernel takes one struct, whose members are 64-bit words.
"""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_int64, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from .._compat.torch_internals import current_stream
from . import nvrtc
from .plans import Call, Entry, flat_words

_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8  # the driver's CUfunction_attribute of that name


class CudaKernel(NamedTuple):
    """A kernel in CUDA C++ with its block size. It is compiled and loaded when first launched."""

    source: Path
    name: str  # such as `add<float>`
    threads: int
    shared_bytes: int = 0

    def launch(self, programs: int, arguments: Sequence[Any], call: Call) -> Entry | None:
        gpu, words = call.device.index, list(flat_words(arguments, call))
        function = load(self.source, self.name, gpu)
        config = _LaunchConfig((programs, 1, 1), (self.threads, 1, 1), self.shared_bytes, current_stream(gpu))
        values = (c_int64 * len(words))(*(each.value() for each in words))
        with _context(gpu):
            status = _driver().cuLaunchKernelEx(byref(config), function, byref(ctypes.pointer(values)), None)
        _check(status, f"launching {self.name}")
        return Entry(function.value or 0, words, launcher(), self.threads, self.shared_bytes)


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


@cache
def load(source: Path, name: str, gpu: int) -> c_void_p:
    """Compiles a kernel for a GPU, loads it there, and returns its CUfunction."""
    card: Any = torch.cuda.get_device_properties(gpu)
    binary, module, function = nvrtc.build(source, [name], (card.major, card.minor)), c_void_p(), c_void_p()
    with _context(gpu):
        _check(_driver().cuModuleLoadData(byref(module), binary.code), f"loading {source}")
        _check(_driver().cuModuleGetFunction(byref(function), module, binary.symbols[name].encode()), name)
        max_bytes = card.shared_memory_per_block_optin
        _check(_driver().cuFuncSetAttribute(function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, max_bytes), name)
    return function


@cache
def launcher() -> int:
    """Returns the address of `cuLaunchKernelEx`, for the fast path to call."""
    return ctypes.cast(_driver().cuLaunchKernelEx, c_void_p).value or 0


@cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


@cache
def _primary_context(gpu: int) -> c_void_p:
    device, context = c_int(), c_void_p()
    _check(_driver().cuDeviceGet(byref(device), gpu), f"finding GPU {gpu}")
    _check(_driver().cuDevicePrimaryCtxRetain(byref(context), device), f"opening GPU {gpu}")
    return context


@contextmanager
def _context(gpu: int) -> Iterator[None]:
    """Makes the GPU's primary context current, which is the one that torch uses."""
    _check(_driver().cuCtxPushCurrent_v2(_primary_context(gpu)), f"choosing GPU {gpu}")
    try:
        yield
    finally:
        _driver().cuCtxPopCurrent_v2(byref(c_void_p()))


def _check(status: int, doing: str) -> None:
    if status:
        _driver().cuGetErrorString(status, byref(text := c_char_p()))
        raise RuntimeError(f"CUDA error in {doing}: {(text.value or b'unknown').decode()}")
