"""Which accesses of two programs are ordered by atomics.

An access comes before another program's if its own program released after it, and the other acquired that release, or
one that follows from it. A set of releases is an integer with a bit for each.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from ...model.outcome import Program


class _Release(NamedTuple):
    previous: int  # on the same address
    seen: int  # by its program


class Ordering:
    def __init__(self) -> None:
        self._releases = [_Release(0, 0)]  # number 0 is that of an address with none
        self._closures = {0: 0}
        self._seen: dict[Program, int] = defaultdict(int)
        self._made: dict[Program, list[int]] = defaultdict(list)

    @property
    def now(self) -> int:
        """The number of the next release."""
        return len(self._releases)

    def release(self, program: Program, previous: int) -> int:
        self._made[program].append(self.now)
        self._releases.append(_Release(previous, self._seen[program]))
        return self.now - 1

    def acquire(self, program: Program, release: int) -> None:
        self._seen[program] |= self._closure(release)

    def is_before(self, earlier: Program, when: int, later: Program) -> bool:
        made, seen = self._made.get(earlier, []), self._seen.get(later, 0)
        return any(seen >> each & 1 for each in made[bisect_left(made, when) :]) if seen else False

    def _closure(self, release: int) -> int:
        """Worked out only when it is acquired, which a sum of atomics never is."""
        found, link = 0, release
        while link not in self._closures:
            found |= 1 << link | self._releases[link].seen
            link = self._releases[link].previous
        self._closures[release] = found = found | self._closures[link]
        return found
