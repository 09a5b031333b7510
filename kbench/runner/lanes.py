"""Spreads rows over lanes that work at once: devices, compilers, or the workers of a cluster."""

from collections import deque
from collections.abc import Generator, Sequence
from queue import SimpleQueue
from threading import Event, Thread
from typing import Protocol

from ..results.schema import Key, Row

_POLL_S = 0.2


class Lane(Protocol):
    def wait_until_free(self) -> None:
        """It is given no key before."""

    def row(self, key: Key) -> Row: ...

    def cancel(self) -> None:
        """From another thread: makes `row` raise soon."""


class TryAgain(Exception):
    """The row was lost through no fault of the kernel's, and any lane may take it."""


def spread(lanes: Sequence[tuple[Lane, deque[Key]]]) -> Generator[Row, None, None]:
    """Each lane takes keys from its queue, which others may share. Yields rows as they finish."""
    if len(lanes) == 1:  # with no thread, nothing in this process runs while a case is timed
        ((lane, keys),) = lanes
        while keys:
            yield from _take_one(lane, keys)
        return

    results: SimpleQueue[Row | Exception] = SimpleQueue()
    due, over = sum({id(keys): len(keys) for _, keys in lanes}.values()), Event()
    threads = [Thread(target=_work, args=(*each, results, over), daemon=True) for each in lanes]
    try:
        for thread in threads:
            thread.start()
        for _ in range(due):
            if isinstance(result := results.get(), Exception):
                raise result
            yield result
    finally:
        over.set()
        for lane, _ in lanes:
            lane.cancel()
        for thread in filter(Thread.is_alive, threads):
            thread.join()


def _work(lane: Lane, keys: deque[Key], results: "SimpleQueue[Row | Exception]", over: Event) -> None:
    try:
        while not over.wait(0 if keys else _POLL_S):  # another lane may yet hand a key back
            for row in _take_one(lane, keys):
                results.put(row)
    except Exception as error:
        results.put(error)


def _take_one(lane: Lane, keys: deque[Key]) -> list[Row]:
    lane.wait_until_free()
    try:
        key = keys.popleft()
    except IndexError:
        return []
    try:
        return [lane.row(key)]
    except TryAgain:
        keys.appendleft(key)
        return []
