"""A worker for the corpus's pool. It imports no torch, so that it starts at once."""

import os
import signal

from benchmarks.corpus.rows import UNMODIFIED, WRONG, Row
from benchmarks.corpus.worker import Message


def serve_badly(parent):
    """Serves a kernel with three mutants: the first kills the process, and the second hangs."""
    while True:
        kernel, number = parent.recv()
        row = Row(kernel, str(number), mutants="3", effect=WRONG if number else UNMODIFIED)
        parent.send(Message(row))
        if number == 1:
            os._exit(1)
        if number == 2:
            signal.pause()
        parent.send(Message(row, is_final=True))
