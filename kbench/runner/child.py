"""Starts Python processes that run this harness, on the code that is here or on another tree's."""

import ctypes
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

from ..own.mirror import Mirror

_PR_SET_PDEATHSIG = 1

# A child imports from where its parent does, and never from the current directory by accident.
# A tree's folders stand in for kbench's own `kernels` and `cases`.
_BOOTSTRAP = """
import sys
parent, module, argument, folder, top, copy, *sys.path[:] = sys.argv[1:]
import importlib, kbench
if folder:
    kbench.__path__.insert(0, folder)
from kbench.runner.child import die_with
die_with(int(parent))
if top:
    from kbench.own.mirror import Mirror, Path
    Mirror(Path(top), Path(copy)).enter()
importlib.import_module(module).main(argument)
"""


class Tree(NamedTuple):
    """The code of one side of a gate."""

    folder: Path | None  # holds a copy of kernels/ and cases/, and nothing else
    label: str
    commit: str
    mirror: Mirror | None = None  # where the user's own code is


def python_command(module: str, argument: str, tree: Tree | None) -> list[str]:
    """Calls `main(argument)` of `module`."""
    places = [tree and tree.folder, *((tree and tree.mirror) or (None, None))]
    arguments = [str(os.getpid()), module, argument, *(str(each or "") for each in places)]
    return [sys.executable, "-c", _BOOTSTRAP, *arguments, *sys.path]


def die_with(parent: int) -> None:
    """A hung kernel would never notice that its parent was killed."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # It may have died before that. A profiler or a launcher may stand between the two.
    if os.getppid() != parent and parent not in (each.pid for each in psutil.Process().parents()):
        os._exit(1)
