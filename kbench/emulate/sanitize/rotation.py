"""Chooses which autotune configurations to check on each case, since checking all on every case is too slow."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

_CONFIGURATIONS_PER_CASE = 4  # a judgement: each one more costs another call on every case
_MAX_SMALL_ELEMENTS = 4096  # a tensor of this size may fit in one block of every configuration
_MIN_BLOCK_ELEMENTS = 16  # the smallest usual side of a tile; a size that is no multiple of it needs a mask


class Kind(NamedTuple):
    """The class of a case for autotuning: whether its largest tensor needs a mask, and spans several blocks."""

    is_ragged: bool
    is_large: bool

    @classmethod
    def of(cls, shapes: Iterable[Sequence[int]]) -> "Kind":
        largest = max(shapes, key=math.prod, default=())
        inner_sizes = [size for size in largest if size > 1][-2:]
        return cls(any(size % _MIN_BLOCK_ELEMENTS for size in inner_sizes), math.prod(largest) > _MAX_SMALL_ELEMENTS)


class Rotation:
    """Schedules autotune configurations: all are checked on the first case of each kind, and then take turns."""

    def __init__(self) -> None:
        self._checks: Counter[tuple[object, str]] = Counter()
        self._done: set[tuple[object, str, Kind]] = set()

    def is_new(self, tuner: object, names: Collection[str], kind: Kind) -> bool:
        """Whether one of these configurations has yet to pass on a case of this kind."""
        return any((tuner, name, kind) not in self._done for name in names)

    def due(self, tuner: object, names: Collection[str], kind: Kind) -> list[str]:
        """Returns the configurations to check on a case: the least checked, and all that are new to its kind."""
        least_checked = sorted(names, key=lambda name: self._checks[tuner, name])[:_CONFIGURATIONS_PER_CASE]
        return [name for name in names if name in least_checked or (tuner, name, kind) not in self._done]

    def passed(self, tuner: object, name: str, kind: Kind) -> None:
        """Records that a configuration passed on a case of this kind. One that failed stays due."""
        self._checks[tuner, name] += 1
        self._done.add((tuner, name, kind))
