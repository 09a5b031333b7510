"""Binds NVIDIA's CUPTI, which torch has loaded already, to record when each kernel, copy and memset starts and ends.

torch's profiler reads the same records, but stays attached, and every later launch then costs the host a third more.
"""

import builtins
import ctypes
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch

from ..model.outcome import Remark

COPY, _MEMSET, _KERNEL = 1, 2, 10  # CUpti_ActivityKind
_KINDS = (COPY, _MEMSET, _KERNEL)
_RECORD_HEADER = struct.Struct("I4xQQQ")  # how every version of those three records begins
# These two hold for CUpti_ActivityKernel4 and every later version.
_KERNEL_FIELDS = struct.Struct("6xH40xI3i3iiiI")  # `registersPerThread`, and from `streamId` to `localMemoryPerThread`
_KERNEL_NAME_OFFSET = 104
_BUFFER_BYTES = 2**18  # about a thousand records; CUPTI asks for another buffer when one is full
_FLUSH_FORCED = 1  # CUPTI_ACTIVITY_FLAG_FLUSH_FORCED


class Unavailable(Exception):
    """CUPTI is not installed, or another profiler is using it."""

    def __init__(self, remark: Remark) -> None:
        super().__init__(remark.value)
        self.remark = remark


class Resources(NamedTuple):
    """What a kernel was launched with."""

    registers: int  # of a thread
    stream: int
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared_bytes: int  # static and dynamic
    local_bytes: int  # of a thread

    @classmethod
    def of(cls, record: bytes) -> "Resources":
        registers, stream, *sizes, static, dynamic, local = _KERNEL_FIELDS.unpack(record)
        return cls(registers, stream, tuple(sizes[:3]), tuple(sizes[3:]), static + dynamic, local)


class Activity(NamedTuple):
    """One kernel, copy or memset that ran on the GPU."""

    kind: int
    bytes: int  # of a copy
    start_ns: int
    end_ns: int
    name: builtins.bytes = b""  # of a kernel, mangled
    resources: Resources | None = None  # of a kernel


_pointer, _size = ctypes.c_void_p, ctypes.c_size_t
_buffers: dict[int, Any] = {}
_activities: list[Activity] = []


def _give_buffer(address: Any, size: Any, max_records: Any) -> None:
    buffer = (ctypes.c_uint64 * (_BUFFER_BYTES // 8))()
    _buffers[ctypes.addressof(buffer)] = buffer
    address[0], size[0], max_records[0] = ctypes.addressof(buffer), _BUFFER_BYTES, 0


def _take_buffer(context: int, stream: int, address: int, size: int, filled: int) -> None:
    record, next_record = _pointer(), _library().cuptiActivityGetNextRecord
    while filled and not next_record(_pointer(address), _size(filled), ctypes.byref(record)):
        activity = Activity(*_RECORD_HEADER.unpack(ctypes.string_at(record, _RECORD_HEADER.size)))
        if activity.kind == _KERNEL and record.value:
            name = ctypes.c_char_p.from_address(record.value + _KERNEL_NAME_OFFSET).value
            activity = activity._replace(
                name=name or b"", resources=Resources.of(ctypes.string_at(record, _KERNEL_FIELDS.size))
            )
        if activity.kind in _KINDS:
            _activities.append(activity)
    _buffers.pop(address, None)


_GIVE = ctypes.CFUNCTYPE(None, ctypes.POINTER(_pointer), ctypes.POINTER(_size), ctypes.POINTER(_size))(_give_buffer)
_TAKE = ctypes.CFUNCTYPE(None, _pointer, ctypes.c_uint32, _pointer, _size, _size)(_take_buffer)
_NEVER_CALLED = ctypes.CFUNCTYPE(None)(lambda: None)


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}")


@contextmanager
def tracing() -> Iterator[Callable[[], list[Activity]]]:
    """Attaches CUPTI, and yields a function that synchronises and returns the new activities, sorted by start time."""
    try:
        library = _library()
    except OSError as error:  # as on ROCm
        raise Unavailable(Remark.NO_TRACER) from error
    # Only one profiler can subscribe. If that is another, nothing of its own may be touched.
    subscriber = _pointer()
    if library.cuptiSubscribe(ctypes.byref(subscriber), _NEVER_CALLED, None):
        raise Unavailable(Remark.OTHER_PROFILER)

    def collect() -> list[Activity]:
        torch.cuda.synchronize()
        library.cuptiActivityFlushAll(_FLUSH_FORCED)
        found = sorted(_activities, key=lambda each: each.start_ns)
        _activities.clear()
        return found

    try:
        library.cuptiActivityRegisterCallbacks(_GIVE, _TAKE)
        if any(library.cuptiActivityEnable(kind) for kind in _KINDS):
            raise Unavailable(Remark.NO_TRACER)
        yield collect
    finally:
        for kind in _KINDS:
            library.cuptiActivityDisable(kind)
        collect()
        library.cuptiUnsubscribe(subscriber)
        library.cuptiFinalize()
