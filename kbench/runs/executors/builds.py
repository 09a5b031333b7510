"""Tells a worker that waits for a build from one that hangs."""

import os
import re
from contextlib import suppress

import psutil

_COMPILER = re.compile(r"ninja|g?make|cmake|nvcc|hipcc|ptxas|cargo|(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-\d+)?")


def is_compiling(pid: int) -> bool:
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                if _COMPILER.fullmatch(child.name()) and child.status() != psutil.STATUS_ZOMBIE:
                    return True
    return False


def is_held(lock: str) -> bool:
    """Whether a process of this machine has the file open, as the one that builds does."""
    real = os.path.realpath(lock)
    return any(each.path == real for x in psutil.process_iter(["open_files"]) for each in x.info["open_files"] or ())
