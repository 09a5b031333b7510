"""Copies of the code to measure: as it is now, and as a git revision has it. The checkout is only read."""

import os
import shutil
import subprocess
from pathlib import Path

from ..model.checkout import Checkout, Mirror
from ..model.errors import UsageError
from ..model.text import one_line
from ..sources.commit import commit_of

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
    commit, label = _resolve(project, revision)
    prefix = _git(project, "rev-parse", "--show-prefix")
    top = Path(_git(project, "rev-parse", "--show-toplevel"))
    destination.mkdir()
    index = {"GIT_INDEX_FILE": str(destination.with_suffix(".index"))}  # never the user's own
    try:
        for folder in _FOLDERS:
            _git(top, "read-tree", f"{commit}:{prefix}{folder}", **index)
            _git(top, "checkout-index", "--all", f"--prefix={destination / folder}/", **index)
    except UsageError:
        if _git(project, "ls-tree", "--name-only", commit, "--", *_MARKERS).count("\n") + 1 == len(_MARKERS):
            raise
    if not _holds_kbench(destination):
        raise UsageError(f"{label} does not have kbench's kernels/ and cases/, so there is nothing to compare with")
    return Checkout(label, commit, destination, is_base=True)


def mirror_revision(start: Path, revision: str, destination: Path) -> Checkout:
    """All of the repository that holds `start`, since a user's kernel may import or compile any file of it."""
    commit, label = _resolve(start, revision)
    top = Path(_git(start, "rev-parse", "--show-toplevel")).resolve()
    destination.mkdir()
    index = {"GIT_INDEX_FILE": str(destination.with_suffix(".index")), "GIT_LFS_SKIP_SMUDGE": "1"}
    _git(top, "read-tree", commit, **index)
    _git(top, "checkout-index", "--all", f"--prefix={destination}/", **index)
    return Checkout(label, commit, mirror=Mirror(top, destination.resolve()), is_base=True)


def _resolve(project: Path, revision: str) -> tuple[str, str]:
    """The commit, and what to call it."""
    shallow = _git(project, "rev-parse", "--is-shallow-repository") == "true"
    try:
        commit = _git(project, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except UsageError:
        hint = "; this clone is shallow, so fetch it first (fetch-depth: 0)" if shallow else ""
        raise UsageError(f"--base {revision[:60]!r} is neither a file nor a git revision{hint}") from None
    return commit, commit[:10] if commit.startswith(revision) else f"{one_line(revision, 60)} ({commit[:10]})"


def _git(folder: Path, *arguments: str, **environment: str) -> str:
    command = ["git", "--no-optional-locks", "-c", "core.splitIndex=false", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(command, env={**os.environ, **environment}, capture_output=True)
    except OSError as error:
        raise UsageError(f"a revision as --base needs git, which cannot run: {error.strerror}") from None
    if done.returncode:
        raise UsageError(f"a revision as --base needs a git checkout, and git says: {os.fsdecode(done.stderr)}")
    return os.fsdecode(done.stdout).removesuffix("\n")
