"""Copies of kbench's own kernels and tables: as they are now, and as a git revision has them."""

import os
import shutil
from pathlib import Path

from ..loading.commit import commit_of
from ..model.checkout import Checkout
from ..model.errors import UsageError
from .git import git, resolve, top_of

WORKING_TREE = "the working tree"

_FOLDERS = ("kernels", "cases")
_MARKERS = ("kernels/__init__.py", "kernels/_shared/backends.py", "cases/__init__.py")
_INSTALLED = Path(__file__).parents[1]


def find_project() -> Path | None:
    """The nearest folder at or above the current one that holds kbench's kernels and tables, or a vendored one."""
    here = Path.cwd()
    vendored = (_INSTALLED / "kernels").resolve().parent
    candidates = [here, *here.parents]
    if vendored != _INSTALLED.resolve() and _repository_of(vendored) == _repository_of(here) is not None:
        candidates.append(vendored)
    return next(filter(_holds_kbench, candidates), None)


def _holds_kbench(folder: Path) -> bool:
    return all(os.path.isfile(folder / marker) for marker in _MARKERS)  # noqa: PTH113 - never raises


def _repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def copy_working_tree(project: Path, destination: Path) -> Checkout:
    """Uncommitted and untracked files included."""
    try:
        for name in _FOLDERS:
            junk = shutil.ignore_patterns("__pycache__")
            shutil.copytree(project / name, destination / name, ignore=junk, ignore_dangling_symlinks=True)
    except OSError as error:
        raise UsageError(f"cannot copy the working tree: {error}") from None
    return Checkout(WORKING_TREE, commit_of(project / _MARKERS[-1]), destination)


def copy_revision(project: Path, revision: str, destination: Path) -> Checkout:
    commit, label = resolve(project, revision)
    prefix = git(project, "rev-parse", "--show-prefix")
    top = top_of(project)
    destination.mkdir()
    index = {"GIT_INDEX_FILE": str(destination.with_suffix(".index"))}  # never the user's own
    try:
        for folder in _FOLDERS:
            git(top, "read-tree", f"{commit}:{prefix}{folder}", **index)
            git(top, "checkout-index", "--all", f"--prefix={destination / folder}/", **index)
    except UsageError:
        if git(project, "ls-tree", "--name-only", commit, "--", *_MARKERS).count("\n") + 1 == len(_MARKERS):
            raise
    if not _holds_kbench(destination):
        raise UsageError(f"{label} does not have kbench's kernels/ and cases/, so there is nothing to compare with")
    return Checkout(label, commit, destination, is_base=True)
