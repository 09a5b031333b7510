"""Finds the fastest of many candidates, and spends few rounds on those that are clearly slower."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from statistics import median
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

# After so many rounds, a candidate is dropped if its best round is over this factor of the leader's median.
_STAGES = ((2, 1.25), (4, 1.08))
_ROUNDS = 9


class Race(Generic[T]):
    """Times candidates in alternating rounds, so that drift affects them alike."""

    def __init__(self, candidates: Sequence[T], measure: Callable[[T], float]) -> None:
        self._measure = measure
        self.rounds: dict[T, list[float]] = {each: [] for each in candidates}
        self.running = list(candidates)

    def run(self, drops: bool = True) -> Iterator[T]:
        """Takes all the rounds, and yields each candidate just before it is measured."""
        for number in range(1, _ROUNDS + 1):
            for each in self.running[:: 1 if number % 2 else -1]:
                yield each
                self.rounds[each].append(self._measure(each))
            if drops and self.running and (factor := dict(_STAGES).get(number)):
                limit = factor * min(map(self.time_us, self.running))
                self.running = [each for each in self.running if min(self.rounds[each]) <= limit]

    def time_us(self, candidate: T) -> float:
        return median(self.rounds[candidate])
