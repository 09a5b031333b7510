"""Makes a process import a repository's code from a copy of it at another revision."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import NamedTuple


class Mirror(NamedTuple):
    top: Path  # of the working tree
    copy: Path

    def holds(self, path: Path) -> bool:
        """An environment inside the repository is no part of it."""
        real = path.resolve()
        return real.is_relative_to(self.top) and not {"site-packages", "dist-packages"} & set(real.parts)

    def reflect(self, path: Path) -> Path:
        return self.copy / path.resolve().relative_to(self.top) if self.holds(path) else path.absolute()

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """As an import hook. An editable install would otherwise give both sides the working tree's code."""
        if name.partition(".")[0] == "kbench":
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        found = next(filter(None, others), None)
        if found is None or not found.has_location or not found.origin or not self.holds(Path(found.origin)):
            return found
        origin = self.reflect(Path(found.origin))
        folder = origin.parents[found.submodule_search_locations is not None]
        if (reflected := PathFinder.find_spec(name, [str(folder)])) and reflected.origin:
            return reflected
        # What git ignores or leaves to a submodule, such as a built extension, is the same for both.
        if (
            subprocess.run(["git", "check-ignore", "-q", found.origin], cwd=self.top, capture_output=True).returncode
            != 1
        ):
            return found
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)

    def enter(self) -> None:
        here = self.reflect(Path.cwd())
        sys.path[:] = [os.path.abspath(each) for each in sys.path]  # noqa: PTH100
        here.mkdir(parents=True, exist_ok=True)
        os.chdir(here)
        # torch builds an extension in a folder of its name, which the two sides must not share.
        os.environ["TORCH_EXTENSIONS_DIR"] = str(self.copy.with_suffix(".extensions"))
        sys.meta_path.insert(0, self)
