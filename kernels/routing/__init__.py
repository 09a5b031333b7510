"""Sends torch's own operators to our kernels, wherever those are faster."""

import threading
from collections import Counter

from .override import NO_GAIN, NOT_TAKEN, OURS, Counts, Override

_active: list["Routing"] = []  # the most recent one's `force` applies
_override: Override | None = None
_lock = threading.Lock()


class Routing:
    """The handle that `enable` returns, which counts the routed calls and turns routing off. It prints as a table."""

    def __init__(self, force: bool) -> None:
        self._force = force
        self._counts: Counts = Counter()

    @property
    def counts(self) -> Counts:
        """The number of calls so far, by operator and destination, as in `counts["sub", "kbench"]`."""
        with _lock:
            _collect()
        return self._counts.copy()

    def disable(self) -> None:
        """Restores torch's kernels, unless another `enable` is still on. A second call does nothing."""
        with _lock:
            if self in _active:
                _switch_to([each for each in _active if each is not self])

    def __enter__(self) -> "Routing":
        return self

    def __exit__(self, *_: object) -> None:
        self.disable()

    def __str__(self) -> str:
        counts, destinations = self.counts, (OURS, NO_GAIN, NOT_TAKEN)
        lines = [["operator", *destinations]]
        for name in sorted({name for name, _ in counts}):
            lines.append([name, *(f"{counts[name, each]:,}" for each in destinations)])
        return "\n".join("{:<12}{:>12}{:>18}{:>18}".format(*line) for line in lines)


def enable(*, force: bool = False) -> Routing:
    """Routes torch's sub, sub_, rsub, searchsorted, bucketize and _is_all_true to our kernels, in every thread.

    This lasts from now until the result is disabled, or its `with` block ends. A call stays with torch if ours does
    not take it, or, unless you `force` it, if ours would not be faster.
    """
    with _lock:
        _switch_to([*_active, routing := Routing(force)])
    return routing


def _switch_to(routings: list[Routing]) -> None:
    global _override
    _collect()
    if _override:
        _override.remove()
    _override = None  # even if the next line is interrupted
    _override = Override(routings[-1]._force) if routings else None
    _active[:] = routings


def _collect() -> None:
    counts = _override.take_counts() if _override else Counter()
    for each in _active:
        each._counts += counts
