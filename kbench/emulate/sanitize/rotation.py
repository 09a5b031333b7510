"""Which of an autotuned kernel's configurations to check on a case: each needs a few cases, and not all."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

_ON_EVERY_CASE = 4
_LARGE = 4096  # elements; a smaller tensor may fit in one block of every configuration


class Kind(NamedTuple):
    """What decides whether a block size goes wrong."""

    is_ragged: bool
    is_large: bool

    @classmethod
    def of(cls, shapes: Iterable[Sequence[int]]) -> "Kind":
        largest = max(shapes, key=math.prod, default=())
        return cls(any(size % 16 for size in [each for each in largest if each > 1][-2:]), math.prod(largest) > _LARGE)


class Rotation:
    """Every configuration gets the first case of each kind. On the other cases they take turns."""

    def __init__(self) -> None:
        self._checks: Counter[tuple[object, str]] = Counter()
        self._done: set[tuple[object, str, Kind]] = set()

    def is_new(self, tuner: object, names: Collection[str], kind: Kind) -> bool:
        return any((tuner, name, kind) not in self._done for name in names)

    def due(self, tuner: object, names: Collection[str], kind: Kind) -> list[str]:
        least_checked = sorted(names, key=lambda name: self._checks[tuner, name])[:_ON_EVERY_CASE]
        return [name for name in names if name in least_checked or (tuner, name, kind) not in self._done]

    def passed(self, tuner: object, name: str, kind: Kind) -> None:
        """One that failed stays due."""
        self._checks[tuner, name] += 1
        self._done.add((tuner, name, kind))
