"""The sizes of a call, as a launch plan sees them.

A plan serves many calls. So it only passes a size on, or compares it with a constant, and each comparison leaves a
guard: the plan is right for every call whose sizes pass the same guards.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

_INT64_MIN, _INT64_MAX = -(2**63), 2**63 - 1


@dataclass
class Guard:
    """The conditions that a size must meet for a launch plan to be valid."""

    minimum: int = _INT64_MIN
    maximum: int = _INT64_MAX
    multiples: dict[int, bool] = field(default_factory=dict)  # whether the size is a multiple of each key


@dataclass(frozen=True, eq=False)
class Size:
    """One size of a call, divided by `unit` and rounded up. Comparing it records a guard.

    `position` is its index among the call's sizes. With no position it is a constant.
    """

    given: int
    position: int | None = None
    unit: int = 1
    guard: Guard = field(default_factory=Guard)

    def per(self, unit: int) -> "Size":
        """Returns this size divided by `unit`, rounded up."""
        return replace(self, unit=self.unit * unit)

    def evaluate(self) -> int:
        """Returns the value without recording a guard. Only a launch may call this, never a planner."""
        return -(-self.given // self.unit)

    def __gt__(self, bound: int) -> bool:
        bound *= self.unit
        if self.given > bound:
            self.guard.minimum = max(self.guard.minimum, bound + 1)
        else:
            self.guard.maximum = min(self.guard.maximum, bound)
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
        """Returns the value, and restricts the plan to calls with exactly this size."""
        assert self.unit == 1
        self.guard.minimum = self.guard.maximum = self.given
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
