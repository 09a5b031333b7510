"""The interpreter's loads, stores and atomics, each held against its tensor and against those of other programs."""

import sys
import traceback
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

from ...loading import tracebacks
from ...model.outcome import Access, Cause, Fault, Location, Program, Remark
from ..interpreter.arithmetic import Arithmetic, numpy_dtype, peek
from ..interpreter.log import log
from ..interpreter.syntax import is_in_kernel
from .memory import Memory, Region, untagged
from .races import Kind, Races, SourceLine, Touch

INT32_ELEMENTS = 2**31
_POLLS_BEFORE_GIVING_WAY = 3


class Watched(Arithmetic):
    """A stray lane is masked off, so it harms nothing and the launch goes on."""

    def watch(self, kernel: str, memory: Memory, give_way: Callable[[], None]) -> None:
        self.kernel, self.memory, self.accesses = kernel, memory, 0
        self.idle_polls = 0  # since any program last got something new
        self._give_way, self._races = give_way, Races()
        self._misled: set[Program] = set()  # by an index from outside a tensor, so that the rest is not judged
        self._polls: dict[object, tuple[bytes, int]] = {}

    def forget(self) -> None:
        log.updates_in_place = self._races.updates_in_place
        del self.memory, self._races, self._give_way

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *options: Any, **named: Any) -> Any:
        is_volatile = named["is_volatile"] if "is_volatile" in named else options[-1]
        kind = Kind.VOLATILE_LOAD if is_volatile else Kind.LOAD
        real, allowed = self.check(kind, pointers, mask, order="ACQUIRE" * is_volatile)
        result = super().create_masked_load(real, allowed, other, *options, **named)
        return self._polled(real, result) if is_volatile else result

    def create_masked_store(self, pointers: Any, values: Any, mask: Any, *options: Any) -> None:
        real, allowed = self.check(Kind.STORE, pointers, mask, values)
        super().create_masked_store(real, values, allowed, *options)

    def create_atomic_store(self, pointers: Any, values: Any, mask: Any, order: Any, scope: Any) -> None:
        real, allowed = self.check(Kind.ATOMIC, pointers, mask, order=order.name)
        super().create_masked_store(real, values, allowed, None)

    def create_atomic_rmw(self, operation: Any, pointers: Any, values: Any, mask: Any, order: Any, scope: Any) -> Any:
        real, allowed = self.check(Kind.ATOMIC, pointers, mask, order=order.name)
        return self._polled(real, super().create_atomic_rmw(operation, real, values, allowed, order, scope))

    def create_atomic_cas(self, pointers: Any, expected: Any, values: Any, order: Any, scope: Any) -> Any:
        everywhere = TensorHandle(np.ones(pointers.data.shape, bool), tl.int1)
        real, allowed = self.check(Kind.ATOMIC, pointers, everywhere, order=order.name)
        if not allowed.data.all():  # it has no mask
            return expected
        return self._polled(real, super().create_atomic_cas(real, expected, values, order, scope))

    def create_ptr_to_int(self, pointers: Any, target: Any) -> Any:
        return self.create_bitcast(TensorHandle(untagged(pointers.data.view(np.int64)), tl.int64), target)

    def check(self, kind: Kind, pointers: Any, mask: Any, values: Any = None, order: str = "") -> tuple[Any, Any]:
        """Returns the real addresses, and the mask without the stray lanes."""
        self.accesses += 1
        tagged, active = pointers.data.view(np.int64), np.asarray(mask.data)
        if active.shape != tagged.shape or active.dtype != bool:
            active = np.broadcast_to(active, tagged.shape).astype(bool)
        real = TensorHandle(untagged(tagged).view(np.uint64), pointers.dtype)
        if not (used := tagged[active]).size:
            return real, mask
        dtype, exact = pointers.get_element_ty(), self.exact(pointers)
        touch, width, strays = Touch(kind, _source_line(), self.grid_idx), numpy_dtype(dtype).itemsize, []
        for region, lanes in self.memory.regions_of(used):
            if not region:
                self.report(_stray(kind), touch, None, int(used[lanes][0]))
                strays.append(lanes)
                continue
            offsets = used[lanes] - region.pointer
            meant = offsets if exact is None else exact[active][lanes] - region.pointer
            if (stray := self._strays(touch, region, offsets, meant, width)) is not None:
                lanes, offsets = np.arange(used.size)[lanes], offsets[~stray]
                strays, lanes = [*strays, lanes[stray]], lanes[~stray]
            if offsets.size and region.has_storage and touch.program not in self._misled:
                same = partial(_are_there_already, real, values, active, lanes)
                self._note(touch, region, offsets, width, same, order)
        if not strays:
            return real, mask
        if kind is not Kind.STORE and dtype.is_int() and width >= 4:
            self._misled.add(touch.program)
        allowed = active.copy()
        allowed.flat[np.flatnonzero(active)[np.concatenate(strays)]] = False
        return real, TensorHandle(allowed, tl.int1)

    def exact(self, pointers: Any) -> Any:
        """What they would be if no integer had wrapped around, or None if they are that."""

    def _strays(self, touch: Touch, region: Region, offsets: Any, meant: Any, width: int) -> Any:
        """Reports the first, and returns their mask, or None if there is none."""
        outside = region.outside(offsets, width)
        if meant is not offsets:
            # An offset that wraps twice lands inside its tensor again, in the wrong place.
            needs_64_bits = (meant // width >= INT32_ELEMENTS) & ~region.outside(meant, width)
            if (wrapped := (meant != offsets) & (needs_64_bits | outside)).any():
                lane = wrapped.argmax()
                self.report(Cause.OVERFLOW, touch, region, offsets[lane], meant=int(meant[lane]) // region.itemsize)
                return wrapped | outside
        gaps = region.in_gaps(offsets, width) if touch.kind.writes else None
        if not (stray := outside if gaps is None else outside | gaps).any():
            return None
        self.report(_stray(touch.kind), touch, region, offsets[stray.argmax()])
        return stray

    def report(self, kind: Cause | Remark, touch: Touch, region: Region | None, offset: int, **evidence: Any) -> None:
        """`offset` is in bytes, or is the address of a wild pointer."""
        if touch.program in self._misled:
            return
        if region:
            evidence |= {"argument": region.name, "elements": region.elements}
            offset //= region.itemsize
        access = _access(touch)
        log.add(Fault(kind, self.kernel, access.location, int(offset), access=access, **evidence))

    def _note(self, touch: Touch, region: Region, offsets: Any, width: int, same: Any, order: str) -> None:
        # An atomic whose result nothing looks at cannot make its program wait for another.
        if order == "ACQUIRE" or (order == "ACQUIRE_RELEASE" and not self.result_is_dropped):
            self._races.acquire(touch.program, region, offsets, width)
        for earlier, lane, is_harmless in self._races.note(touch, region, offsets, width, same):
            kind = Remark.SAME_VALUE if is_harmless else Cause.RACE
            self.report(kind, touch, region, int(offsets[lane]), other=_access(earlier))
        if order.endswith("RELEASE"):
            self._races.release(touch.program, region, offsets, width)

    def _polled(self, pointers: Any, result: Any) -> Any:
        """A program that keeps getting one answer from one address is waiting for another."""
        if self.result_is_dropped:
            return result
        program, answer = self.grid_idx, pointers.data.tobytes() + result.data.tobytes()
        before, repeats = self._polls.get(key := (program, _source_line()), (b"", 0))
        repeats, self.idle_polls = (repeats + 1, self.idle_polls + 1) if answer == before else (0, 0)
        self._polls[key] = answer, repeats
        if repeats >= _POLLS_BEFORE_GIVING_WAY:
            self._give_way()
            self.grid_idx = program
        return result


def _stray(kind: Kind) -> Cause:
    return Cause.STRAY_WRITE if kind.writes else Cause.STRAY_READ


def _are_there_already(pointers: Any, values: Any, active: Any, lanes: Any) -> Any:
    new = np.broadcast_to(values.data, active.shape)[active][lanes]
    bits = f"u{new.itemsize}"
    return peek(pointers.data[active][lanes], bits) == new.view(bits)


def _source_line() -> SourceLine:
    frame: Any = sys._getframe(2)
    while frame.f_back and not is_in_kernel(frame):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _access(touch: Touch) -> Access:
    return Access(touch.kind.value, _location(touch.line), touch.program)


@cache
def _location(line: SourceLine) -> Location:
    return tracebacks.location(traceback.FrameSummary(*line, ""))
