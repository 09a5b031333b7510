"""Finds two programs of one launch that touch one address, where one writes and no atomic orders them."""

import math
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from ...model.outcome import Program
from .memory import Region, Storage
from .ordering import Ordering

SourceLine = tuple[str, int]  # a file and a line number


class Kind(Enum):
    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"
    VOLATILE_LOAD = "volatile load"  # it says that another program may write, and so is in no race

    @property
    def writes(self) -> bool:
        return self in (Kind.STORE, Kind.ATOMIC)


_CONFLICTS = {
    Kind.LOAD: (Kind.STORE, Kind.ATOMIC),
    Kind.STORE: (Kind.LOAD, Kind.ATOMIC, Kind.STORE),
    Kind.ATOMIC: (Kind.STORE, Kind.LOAD),
}


class Touch(NamedTuple):
    kind: Kind
    line: SourceLine
    program: Program


class Conflict(NamedTuple):
    earlier: Touch
    lane: int
    is_harmless: bool  # it stores again what was stored before


class _Shadow:
    """For each cell of a storage, the last store to it, and the first and the last access of each kind since."""

    def __init__(self, storage: Storage, width: int) -> None:
        self._size, self._width = storage.size, width
        self.marks: dict[object, Any] = {}

    def cells(self, offsets: Any, width: int) -> Any:
        """A row for each lane. Cells are split if an access needs smaller ones."""
        finest = math.gcd(self._width, width, int(np.bitwise_or.reduce(offsets)))
        if finest < self._width:
            self.marks = {key: np.repeat(each, self._width // finest) for key, each in self.marks.items()}
            self._width = finest
        first = offsets[:, None] >> finest.bit_length() - 1
        return first if width == finest else first + np.arange(width // finest)

    def __getitem__(self, key: object) -> Any:
        if key not in self.marks:
            self.marks[key] = np.zeros(-(-self._size // self._width), np.int32)
        return self.marks[key]


class Races:
    def __init__(self) -> None:
        self._ordering = Ordering()
        self._shadows: dict[Storage, _Shadow] = {}
        self._numbers: dict[tuple[Touch, int], int] = {}
        self._touches: list[Any] = [None]  # by number, each with the time at which it was made

    @property
    def updates_in_place(self) -> bool:
        kinds = (each.marks.keys() for each in self._shadows.values())
        return any(Kind.ATOMIC in each or (Kind.STORE in each and len(each) > 1) for each in kinds)

    def note(self, touch: Touch, region: Region, offsets: Any, width: int, same: Callable[[], Any]) -> list[Conflict]:
        """`offsets` are in bytes. For a store, `same` gives the lanes whose value is there already."""
        if touch.kind not in _CONFLICTS:
            return []
        shadow, cells = self._cells(region, offsets, width)
        conflicts = list(self._conflicts(touch, shadow, cells, same))
        key = touch, self._ordering.now
        if not (number := self._numbers.get(key)):
            number = self._numbers[key] = len(self._touches)
            self._touches.append(key)
        if touch.kind is Kind.STORE:
            for each in shadow.marks.keys() - {"releases"}:
                shadow[each][cells] = 0
        else:
            first = shadow[touch.kind, "first"]
            first[cells[first[cells] == 0]] = number
        shadow[touch.kind][cells] = number
        return conflicts

    def acquire(self, program: Program, region: Region, offsets: Any, width: int) -> None:
        shadow, cells = self._cells(region, offsets, width)
        for each in np.unique(shadow["releases"][cells]).tolist():
            self._ordering.acquire(program, each)

    def release(self, program: Program, region: Region, offsets: Any, width: int) -> None:
        shadow, cells = self._cells(region, offsets, width)
        previous, places = np.unique(shadow["releases"][cells], return_inverse=True)
        numbers = np.array([self._ordering.release(program, each) for each in previous.tolist()])
        shadow["releases"][cells] = numbers[places].reshape(cells.shape)

    def _cells(self, region: Region, offsets: Any, width: int) -> tuple[_Shadow, Any]:
        if not (shadow := self._shadows.get(region.storage)):
            shadow = self._shadows[region.storage] = _Shadow(region.storage, width)
        return shadow, shadow.cells(offsets + region.start_in_storage, width)

    def _conflicts(self, touch: Touch, shadow: _Shadow, cells: Any, same: Callable[[], Any]) -> Iterator[Conflict]:
        for key in (key for kind in _CONFLICTS[touch.kind] for key in (kind, (kind, "first")) if key in shadow.marks):
            marks = shadow[key][cells]
            low, high = int(marks.min()), int(marks.max())
            for number in [high] if low == high else np.unique(marks).tolist():
                if number and (earlier := self._unordered(number, touch.program)):
                    lanes = harmful = (marks == number).any(-1)
                    if touch.kind is Kind.STORE and earlier.kind is not Kind.ATOMIC:
                        # Whoever read the first store of a value cannot tell it from the second.
                        harmful = lanes & ~(same() & shadow[Kind.STORE][cells].all(-1))
                    yield Conflict(earlier, int((harmful if harmful.any() else lanes).argmax()), not harmful.any())

    def _unordered(self, number: int, program: Program) -> Touch | None:
        earlier, when = self._touches[number]
        is_ordered = earlier.program == program or self._ordering.is_before(earlier.program, when, program)
        return None if is_ordered else earlier
