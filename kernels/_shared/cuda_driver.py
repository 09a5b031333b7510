"""Loading and launching CUDA kernels through the driver. ctypes does that for less host time than a binding.

Every kernel takes one struct, whose members are 64-bit words: first the addresses, and then whatever a plan fixes.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch

from . import nvrtc
from .torch_internals import current_gpu, current_stream, is_only_gpu

_MOST_BLOCKS = 2**31 - 1
_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8


class Kernel(NamedTuple):
    name: str
    function: c_void_p
    gpu: int


class Grid(NamedTuple):
    blocks: int
    threads: int
    shared_bytes: int = 0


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
def load(source: Path, names: tuple[str, ...], gpu: int) -> tuple[Kernel, ...]:
    binary, module = nvrtc.build(source, names, torch.cuda.get_device_capability(gpu)), c_void_p()
    kernels = tuple(Kernel(name, c_void_p(), gpu) for name in names)
    with _context(gpu):
        _check(_driver().cuModuleLoadData(byref(module), binary.code), f"loading {source}")
        for name, function, _ in kernels:
            _check(_driver().cuModuleGetFunction(byref(function), module, binary.symbols[name].encode()), name)
    return kernels


def allow_shared_memory(kernel: Kernel, size: int) -> None:
    with _context(kernel.gpu):
        _check(_driver().cuFuncSetAttribute(kernel.function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, size), kernel.name)


def launcher(kernel: Kernel, grid: Grid, addresses: int, fixed: Sequence[int]) -> Callable[..., None]:
    """Takes that many addresses, and launches on the current stream of the kernel's GPU."""
    if grid.blocks > _MOST_BLOCKS:
        raise RuntimeError("too many elements for one launch")
    name, function, gpu = kernel
    pack, rest = struct.Struct(f"{addresses}Q").pack, struct.pack(f"{len(fixed)}q", *fixed)
    launch_kernel, is_current = _driver().cuLaunchKernelEx, is_only_gpu()

    @lru_cache(maxsize=16)
    def config_for(stream: int) -> Any:
        return byref(_LaunchConfig((grid.blocks, 1, 1), (grid.threads, 1, 1), grid.shared_bytes, stream))

    def launch(*leading: int) -> None:
        config, parameters = config_for(current_stream(gpu)), byref(c_char_p(pack(*leading) + rest))
        # A first try fails on a thread that has not yet used the GPU, and so has no context.
        if not (is_current or current_gpu() == gpu) or launch_kernel(config, function, parameters, None):
            with _context(gpu):
                _check(launch_kernel(config, function, parameters, None), f"launching {name}")

    return launch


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
    """The one that torch uses."""
    _check(_driver().cuCtxPushCurrent_v2(_primary_context(gpu)), f"choosing GPU {gpu}")
    try:
        yield
    finally:
        _driver().cuCtxPopCurrent_v2(byref(c_void_p()))


def _check(status: int, doing: str) -> None:
    if status:
        _driver().cuGetErrorString(status, byref(text := c_char_p()))
        raise RuntimeError(f"CUDA error in {doing}: {(text.value or b'unknown').decode()}")
