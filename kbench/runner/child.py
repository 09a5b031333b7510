"""Starts Python processes that run this harness, on the installed kernels or on another tree's."""

import sys
from pathlib import Path
from typing import NamedTuple

# A child imports from where its parent does, and never from the current directory by accident.
# A tree's folders stand in for kbench's own `kernels` and `cases`.
_BOOTSTRAP = """
import sys
module, argument, tree, *sys.path[:] = sys.argv[1:]
import importlib, kbench
if tree:
    kbench.__path__.insert(0, tree)
importlib.import_module(module).main(argument)
"""


class Tree(NamedTuple):
    """A copy of kernels/ and cases/, alone in a folder."""

    folder: Path
    label: str
    commit: str


def python_command(module: str, argument: str, tree: Path | None) -> list[str]:
    """Calls `main(argument)` of `module`."""
    return [sys.executable, "-c", _BOOTSTRAP, module, argument, str(tree or ""), *sys.path]
