"""Finds and kills the processes that this one has started, directly or not."""

import ctypes
import os
import re
import signal
import sys
from collections.abc import Collection
from contextlib import suppress

import psutil

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36  # from <linux/prctl.h>
_LOWEST_PRIORITY = 19
_COMPILER = re.compile(r"ninja|g?make|cmake|nvcc|hipcc|ptxas|cargo|(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-\d+)?")


def adopt_orphans(enabled: bool = True) -> None:
    """Makes this process a subreaper: a descendant whose parent dies becomes its child, even a daemon."""
    _prctl(_PR_SET_CHILD_SUBREAPER, enabled)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def children() -> set[int]:
    return {each.pid for each in psutil.Process().children()}


def is_compiling(pid: int) -> bool:
    """Whether a process has a compiler among its descendants, and so is waiting for a build and not hung."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                if _COMPILER.fullmatch(child.name()) and child.status() != psutil.STATUS_ZOMBIE:
                    return True
    return False


def lower_priority_of_descendants(pid: int) -> None:
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.Error):
                child.nice(_LOWEST_PRIORITY)


def kill_children(but: Collection[int] = ()) -> None:
    """Kills and reaps this process's children. After `adopt_orphans`, that reaches all their descendants too."""
    spared = set(but)
    while doomed := children() - spared:
        for pid in doomed:
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            try:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            except OSError:  # it belongs to another user
                spared.add(pid)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)
