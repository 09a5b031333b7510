"""Replaces this process's signal handlers for the length of a `with` block."""

import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

_TERMINATIONS = (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def termination_interrupts() -> AbstractContextManager[None]:
    """Turns SIGTERM, SIGHUP and SIGQUIT into KeyboardInterrupt, so that a cancelled job cleans up as Ctrl-C does."""
    return _handled_by(signal.default_int_handler, _TERMINATIONS)


def uninterrupted() -> AbstractContextManager[None]:
    """Ignores Ctrl-C, SIGTERM, SIGHUP and SIGQUIT, so that they cannot cut a clean-up short."""
    return _handled_by(signal.SIG_IGN, (signal.SIGINT, *_TERMINATIONS))


@contextmanager
def _handled_by(handler: Callable[..., Any] | signal.Handlers, numbers: Iterable[int]) -> Iterator[None]:
    with ExitStack() as undo:
        for number in numbers:
            if signal.getsignal(number) != signal.SIG_IGN:  # one that is ignored, as under nohup, stays so
                undo.callback(signal.signal, number, signal.signal(number, handler))
        yield
