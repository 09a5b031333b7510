"""The sizes of a call, as a launch plan sees them.

A plan serves many calls. So it only passes a size on, or compares it with a constant, and each comparison leaves a
guard: the plan is right for every call whose sizes pass the same guards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

_LEAST, _MOST = -(2**63), 2**63 - 1


@dataclass
class Guard:
    least: int = _LEAST
    most: int = _MOST
    multiples: dict[int, bool] = field(default_factory=dict)  # whether the size is a multiple of each key


@dataclass(frozen=True, eq=False)
class Size:
    """The call's size at `position`, counted in whole or part `unit`s. With no position it is a constant."""

    given: int
    position: int | None = None
    unit: int = 1
    guard: Guard = field(default_factory=Guard)

    def per(self, unit: int) -> "Size":
        return replace(self, unit=self.unit * unit)

    def evaluate(self) -> int:
        """For a launch. A plan that called this would leave no guard."""
        return -(-self.given // self.unit)

    def __gt__(self, bound: int) -> bool:
        bound *= self.unit
        if self.given > bound:
            self.guard.least = max(self.guard.least, bound + 1)
        else:
            self.guard.most = min(self.guard.most, bound)
        return self.given > bound

    def __ge__(self, bound: int) -> bool:
        return self > bound - 1

    def __le__(self, bound: int) -> bool:
        return not self > bound

    def __lt__(self, bound: int) -> bool:
        return not self >= bound

    def __eq__(self, value: object) -> bool:
        assert isinstance(value, int)
        return self >= value and self <= value

    def __bool__(self) -> bool:
        return not self == 0  # noqa: SIM201

    def __int__(self) -> int:
        """Ties the plan to this very value."""
        assert self.unit == 1
        self.guard.least = self.guard.most = self.given
        return self.given

    def is_multiple_of(self, factor: int) -> bool:
        assert self.unit == 1
        return self.guard.multiples.setdefault(factor, self.given % factor == 0)

    def next_power_of_two(self) -> int:
        power = 1
        while self > power:
            power *= 2
        return power


def as_sizes(values: Sequence[int]) -> list[Size]:
    return [Size(int(value), position) for position, value in enumerate(values)]
