"""Orders all the streams of a CUDA context against each other, on the device and without blocking the host."""

import ctypes
from functools import cache

import torch

from ..model.timer import Thunk

_DISABLE_TIMING = 2  # CU_EVENT_DISABLE_TIMING


@cache
def context_barrier() -> Thunk:
    """Returns a function after which new work on any stream waits for all the work that every stream has queued.

    It does nothing on ROCm, or with a driver older than CUDA 12.5. The thread must have a current context.
    """
    if torch.version.hip or not hasattr(driver := ctypes.CDLL("libcuda.so.1"), "cuCtxRecordEvent"):
        return lambda: None
    context, event = ctypes.c_void_p(), ctypes.c_void_p()
    record, wait = driver.cuCtxRecordEvent, driver.cuCtxWaitEvent
    if error := driver.cuCtxGetCurrent(ctypes.byref(context)) or driver.cuEventCreate(
        ctypes.byref(event), _DISABLE_TIMING
    ):
        raise RuntimeError(f"cuEventCreate gave error {error}")

    def barrier() -> None:
        if error := record(context, event) or wait(context, event):
            torch.cuda.synchronize()  # which names an earlier fault on the device
            raise RuntimeError(f"cuCtxRecordEvent or cuCtxWaitEvent gave error {error}")

    return barrier
