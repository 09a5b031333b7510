"""Schedules jobs: over several executors at once, or in turns on one machine."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from queue import SimpleQueue
from threading import Event, Thread
from typing import TypeVar

from ...model.job import Job, Key
from ...results.rows import Result
from .protocol import Executor, TryAgain

_POLL_S = 0.2  # between an idle executor's looks for a job that another has handed back


def distribute(executors: Sequence[Executor], jobs: Sequence[Job]) -> Generator[Result, None, None]:
    """Gives each executor the next job as it comes free, and yields the results as they finish."""
    waiting = deque(jobs)
    if len(executors) == 1:  # with no thread, nothing in this process runs while a case is timed
        while waiting:
            yield from _take_one(executors[0], waiting)
        return

    results: SimpleQueue[Result | Exception] = SimpleQueue()
    over = Event()
    threads = [Thread(target=_work, args=(each, waiting, results, over), daemon=True) for each in executors]
    try:
        for thread in threads:
            thread.start()
        for _ in jobs:
            if isinstance(result := results.get(), Exception):
                raise result
            yield result
    finally:
        over.set()
        for executor in executors:
            executor.cancel()
        for thread in filter(Thread.is_alive, threads):
            thread.join()


def in_order(results: Iterable[Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Yields results in the order of `jobs`, holding back those that finish early."""
    early: dict[Key, Result] = {}
    due = deque(job.key for job in jobs)
    for result in results:
        early[result.job.key] = result
        while due and due[0] in early:
            yield early.pop(due.popleft())


def _work(executor: Executor, waiting: deque[Job], results: "SimpleQueue[Result | Exception]", over: Event) -> None:
    try:
        while not over.wait(0 if waiting else _POLL_S):
            for result in _take_one(executor, waiting):
                results.put(result)
    except Exception as error:
        results.put(error)


def _take_one(executor: Executor, waiting: deque[Job]) -> list[Result]:
    executor.wait_until_free()
    try:
        job = waiting.popleft()
    except IndexError:
        return []
    try:
        return [executor.run(job)]
    except TryAgain:
        waiting.appendleft(job)
        return []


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
