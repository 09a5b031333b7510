"""Makes a process import the code of one side of a gate."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from ..model.checkout import Checkout, Mirror


def enter_checkout(checkout: Checkout) -> None:
    """Call this before any kernel or table is imported."""
    if checkout.folder:
        sys.modules["kbench"].__path__.insert(0, str(checkout.folder))
    if mirror := checkout.mirror:
        here = mirror.reflect(Path.cwd())
        here.mkdir(parents=True, exist_ok=True)
        os.chdir(here)
        # torch builds an extension in a folder of its name, which the two sides must not share.
        os.environ["TORCH_EXTENSIONS_DIR"] = str(mirror.copy.with_suffix(".extensions"))
        sys.meta_path.insert(0, MirrorFinder(mirror))


class MirrorFinder:
    """An import hook. An editable install would otherwise give both sides the working tree's code."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] == "kbench":
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        found = next(filter(None, others), None)
        if found is None or not found.has_location or not found.origin or not self._mirror.holds(Path(found.origin)):
            return found
        origin = self._mirror.reflect(Path(found.origin))
        folder = origin.parents[found.submodule_search_locations is not None]
        if (reflected := PathFinder.find_spec(name, [str(folder)])) and reflected.origin:
            return reflected
        # What git ignores or leaves to a submodule, such as a built extension, is the same for both.
        ignored = subprocess.run(["git", "check-ignore", "-q", found.origin], cwd=self._mirror.top, capture_output=True)
        if ignored.returncode != 1:
            return found
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
