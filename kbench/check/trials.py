"""Confirms that a failure follows a condition, by repeating the call with it and without it.

One pair of calls would not do: a kernel that fails now and then, or whose atomics move it across its tolerance, would
seem to depend on whatever was changed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ..model.stops import WrongResult

# Whether each call has the condition. The order is irregular, so that a fault on every nth call falls on both sides.
TRIALS = tuple(each == "1" for each in "1101001000111001")
REPEATS = 4  # of a call that has no control, because what it tests cannot be undone

_in_trial = ContextVar("in_trial", default=False)


def fails_only_with(fails_with: Callable[[], bool], fails_without: Callable[[], bool]) -> bool:
    """Whether at least half of the calls with a condition fail, and none without it.

    Half is enough, since a race need not be lost each time. A kernel that fails at random, at any rate, is blamed on
    the condition in at most 1 of 80 cases.
    """
    spare_passes = sum(TRIALS) // 2
    for has_condition in TRIALS:
        if has_condition:
            spare_passes -= not fails_with()
        if spare_passes < 0 or (not has_condition and fails_without()):
            return False
    return True


def fails(call: Callable[[], object]) -> bool:
    """Makes a call that the guards inspect, and returns whether they fail it. It gets no diagnosis of its own."""
    try:
        with as_trial():
            call()
    except WrongResult:
        return True
    return False


@contextmanager
def as_trial() -> Iterator[None]:
    """Leaves the failures inside the block without a diagnosis."""
    token = _in_trial.set(True)
    try:
        yield
    finally:
        _in_trial.reset(token)


def is_in_trial() -> bool:
    """Whether this call is made by `fails`, which wants only its verdict."""
    return _in_trial.get()
