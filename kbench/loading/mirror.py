"""Makes a process import the code of one side of a gate."""

import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path

from ..model.checkout import Checkout, Mirror
from .git import is_ignored
from .importing import built_packages


def enter_checkout(checkout: Checkout) -> None:
    """Redirects this process's imports and current folder to a checkout. Call it before any kernel is imported."""
    if checkout.folder:
        sys.modules["kbench"].__path__.insert(0, str(checkout.folder))
    if mirror := checkout.mirror:
        sys.path[:0] = [str(mirror.reflect(Path(each))) for each in sys.path if mirror.holds(Path(each))]
        here = mirror.reflect(Path.cwd())
        here.mkdir(parents=True, exist_ok=True)
        os.chdir(here)
        # torch builds an extension in a folder of its name, which the two sides must not share.
        os.environ["TORCH_EXTENSIONS_DIR"] = str(mirror.extensions)
        sys.meta_path.insert(0, MirrorFinder(mirror))
    if checkout.packages:
        sys.path[:0] = dict.fromkeys(str(folder) for _, folder in checkout.packages)  # for their metadata
        built_packages.update(name for name, _ in checkout.packages)
        sys.meta_path.insert(0, PackageFinder(dict(checkout.packages)))


class PackageFinder:
    """An import hook that puts a side's own build of a package in the place of the installed one."""

    def __init__(self, folders: Mapping[str, Path]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if (folder := self._folders.get(name.partition(".")[0])) is None:
            return None
        if not (found := PathFinder.find_spec(name, path or [str(folder)])):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return found if found.origin else None  # others may have parts of a namespace; this side's come first


class _NamespacePath(list[str]):
    """The search path of a namespace package, which importlib.resources recognises by its repr."""

    def __repr__(self) -> str:
        return f"_NamespacePath({list(self)})"


class MirrorFinder:
    """An import hook that loads the working tree's modules from a side's copy, even through an editable install."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] == "kbench":
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        if (found := next(filter(None, others), None)) is None:
            return None
        if found.has_location and found.origin and self._mirror.holds(Path(found.origin)):
            found = self._reflect_module(name, found, Path(found.origin))
        if any(self._mirror.holds(Path(each)) for each in found.submodule_search_locations or ()) and not found.origin:
            # A namespace package, whose files may be read by its path.
            places = (str(self._mirror.reflect(Path(each))) for each in found.submodule_search_locations or ())
            found.submodule_search_locations = _NamespacePath(dict.fromkeys(places))
        return found

    def _reflect_module(self, name: str, found: ModuleSpec, origin: Path) -> ModuleSpec:
        """Returns the spec of the copy's version of a module that was found in the working tree."""
        reflected, is_package = self._mirror.reflect(origin), found.submodule_search_locations is not None
        folder = reflected.parent.parent if is_package else reflected.parent
        if (by_name := PathFinder.find_spec(name, [str(folder)])) and by_name.origin:
            return by_name
        # A package-dir may have another name than its package.
        if reflected.is_file() and (by_path := spec_from_file_location(name, reflected)):
            return by_path
        # Both sides share what git ignores, such as a built extension; the gate checks that its sources are the same.
        # Only a submodule can answer for its own files.
        if is_ignored(self._mirror.top, origin) or is_ignored(origin.parent, origin):
            return found
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
