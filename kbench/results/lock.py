"""Keeps two runs from writing one file. The lock goes when its process does, however that ends."""

import fcntl
import io
import os
from pathlib import Path

from ..model.errors import UsageError


def open_locked(path: Path) -> io.FileIO:
    """Opens or creates the file to append to, and changes nothing in it."""
    while True:
        file = io.FileIO(path, "ab")
        if not path.is_file():  # any number of runs may write /dev/null
            return file
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise UsageError(f"cannot write {path}: another kbench is writing it") from None
        except OSError:  # this file system has no locks
            return file
        if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
        file.close()  # it became another run's backup meanwhile
