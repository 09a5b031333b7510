"""Lets several jobs share the machine, one step of one job at a time."""

from collections.abc import Generator, Sequence
from typing import TypeVar

T = TypeVar("T")


def take_turns(jobs: Sequence[Generator[None, None, T]]) -> list[T]:
    """Advances generators in turn until all have ended, and returns their results.

    The order never varies, since a job that followed itself would find the caches warm.
    """
    results: dict[int, T] = {}
    while len(results) < len(jobs):
        for index, job in enumerate(jobs):
            try:
                if index not in results:
                    next(job)
            except StopIteration as end:
                results[index] = end.value
    return [results[index] for index in range(len(jobs))]
