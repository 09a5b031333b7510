"""Works out the two sides of a gate from `--base`. It needs no torch, so that a mistake is reported at once.

In a checkout of kbench itself, each side gets a copy of its kernels/ and cases/, and both run in the installed harness.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..loading.config import read_config
from ..loading.git import commit_of, git, resolve, top_of
from ..model.backends import builtin_tables
from ..model.checkout import Checkout
from ..model.errors import UsageError
from ..model.progress import Progress
from ..results.reader import Results, load_results
from .revisions import Revisions

_WORKING_TREE = "the working tree"
_RESULT_FILE_SUFFIXES = (".csv", ".tsv", ".gz")
_BUILTIN_FOLDERS = ("kernels", "cases")
_KBENCH_MARKERS = ("kernels/__init__.py", "kernels/_shared/backends.py", "cases/__init__.py")
_PACKAGE = Path(__file__).parents[1]


@dataclass(frozen=True)
class Sides:
    """The baseline of a gate, and the code that is measured against it."""

    _base: Results | Checkout
    _new: Checkout | None
    revisions: Revisions | None = None  # for a user's repository; it replaces the checkouts as they get builds

    @property
    def base(self) -> Results | Checkout:
        return self.revisions.base if self.revisions else self._base

    @property
    def new(self) -> Checkout | None:
        """The code under test, or None if that is the kernels that are installed with kbench."""
        return self.revisions.new if self.revisions else self._new

    @property
    def builtin_ops(self) -> list[str]:
        """The names of kbench's own operators that either side has."""
        checkouts = [each for each in (self.base, self.new) if isinstance(each, Checkout)]
        return list(builtin_tables([each.folder / "cases" for each in checkouts if each.folder]))

    @property
    def new_label(self) -> str:
        return self.new.label if self.new else "the installed kernels"

    @property
    def default_seed(self) -> int:
        return self.base.rows[0].seed % 2**32 if isinstance(self.base, Results) else 0

    @property
    def notes(self) -> list[str]:
        return list(self.revisions.notes) if self.revisions else []

    def run_build_command(self) -> None:
        """Builds the revisions of a user's repository, if its configuration has a `build` command."""
        if self.revisions and (build := read_config(Path.cwd()).build):
            self.revisions.run_build_command(build)


def gather_sides(base: str, scratch: Path, has_user_code: bool, progress: Progress) -> Sides:
    """Returns the sides for a `--base` that is a result file or a git revision. Copies go to `scratch`."""
    if not base.strip():  # an unset variable in a CI script
        raise UsageError("--base is empty; give a git revision or a result file")
    new = None
    if project := _find_kbench_checkout():
        new = _copy_working_tree(project, scratch / "ours")
    elif has_user_code:
        new = Checkout(_WORKING_TREE)

    if _names_a_file(base):
        saved = load_results(base)
        if saved.rows[0].target:
            raise UsageError(f"{saved.name} is from `kbench inspect`; inspect again, and use `kbench compare`")
        return Sides(saved, new)
    if not new:
        raise UsageError(
            f"--base {base[:60]!r} is no file, and a git revision needs a checkout with --impl or --cases in it, "
            f"or with kbench's kernels/ and cases/"
        )
    if project:
        old = copy_revision(project, base, scratch / "old")
    else:
        commit, label = resolve(Path.cwd(), base)
        old = Checkout(label, commit, is_base=True)
    return Sides(old, new, Revisions(old, new, scratch, progress) if has_user_code else None)


def copy_revision(project: Path, revision: str, destination: Path) -> Checkout:
    """Exports kbench's own kernels/ and cases/ as a git revision has them."""
    commit, label = resolve(project, revision)
    if len(git(project, "ls-tree", "--name-only", commit, "--", *_KBENCH_MARKERS).splitlines()) < len(_KBENCH_MARKERS):
        raise UsageError(f"{label} does not have kbench's kernels/ and cases/, so there is nothing to compare with")
    top, prefix = top_of(project), git(project, "rev-parse", "--show-prefix")
    index = {"GIT_INDEX_FILE": str(destination.with_suffix(".index"))}  # never the user's own
    destination.mkdir()
    for folder in _BUILTIN_FOLDERS:
        git(top, "read-tree", f"{commit}:{prefix}{folder}", **index)
        git(top, "checkout-index", "--all", f"--prefix={destination / folder}/", **index)
    return Checkout(label, commit, destination, is_base=True)


def _copy_working_tree(project: Path, destination: Path) -> Checkout:
    """Copies kbench's own kernels/ and cases/ as they are now, with uncommitted and untracked files."""
    bytecode = shutil.ignore_patterns("__pycache__")
    try:
        for folder in _BUILTIN_FOLDERS:
            shutil.copytree(project / folder, destination / folder, ignore=bytecode, ignore_dangling_symlinks=True)
    except OSError as error:
        raise UsageError(f"cannot copy the working tree: {error}") from None
    return Checkout(_WORKING_TREE, commit_of(project / "cases/__init__.py"), destination)


def _find_kbench_checkout() -> Path | None:
    """Returns the folder with kbench's kernels/ and cases/: at or above this one, or vendored in this repository."""
    here = Path.cwd()
    candidates = [here, *here.parents]
    source = (_PACKAGE / "kernels").resolve().parent  # in a checkout, kbench/kernels is a link
    if source != _PACKAGE.resolve() and (repository := _repository_of(here)) and _repository_of(source) == repository:
        candidates.append(source)
    for folder in candidates:
        if all(os.path.isfile(folder / marker) for marker in _KBENCH_MARKERS):  # noqa: PTH113 - never raises
            return folder
    return None


def _repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def _names_a_file(base: str) -> bool:
    path = os.path.expanduser(base)  # noqa: PTH111 - these never raise
    exists = os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112
    return exists or base.lower().endswith(_RESULT_FILE_SUFFIXES)
