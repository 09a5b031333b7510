"""Signal handling for the commands that start other processes."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def termination_interrupts() -> Iterator[None]:
    """Turns SIGTERM, SIGHUP and SIGQUIT into KeyboardInterrupt, so that a cancelled job cleans up as Ctrl-C does."""
    with ExitStack() as undo:
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                undo.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        yield
