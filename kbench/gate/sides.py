"""What the gate measures, and what `--base` names. Needs no torch, so that a mistake is reported at once."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..model.builtin import builtin_tables
from ..model.checkout import Checkout
from ..model.errors import UsageError
from ..model.progress import Progress
from ..results.reader import Results, load_results
from .checkouts import WORKING_TREE, copy_revision, copy_working_tree, find_project
from .git import resolve
from .revisions import Revisions

_FILE_ENDINGS = (".csv", ".tsv", ".gz")


@dataclass(frozen=True)
class Sides:
    _base: Results | Checkout
    _new: Checkout | None
    revisions: Revisions | None = None  # of a user's repository, whose sides change as they get what they need

    @property
    def base(self) -> Results | Checkout:
        return self.revisions.base if self.revisions else self._base

    @property
    def new(self) -> Checkout | None:
        """None for the installed kernels."""
        return self.revisions.new if self.revisions else self._new

    @property
    def ops(self) -> list[str]:
        """The operators that may be named."""
        folders = [
            each.folder / "cases" for each in (self.base, self.new) if isinstance(each, Checkout) and each.folder
        ]
        return list(builtin_tables(folders))

    @property
    def new_label(self) -> str:
        return self.new.label if self.new else "the installed kernels"

    @property
    def seed(self) -> int:
        return self.base.rows[0].seed % 2**32 if isinstance(self.base, Results) else 0


def gather_sides(base: str, scratch: Path, has_user_code: bool, progress: Progress) -> Sides:
    """A user's own files are measured where they lie, unless they need a build."""
    if not base.strip():  # an unset variable in a CI script
        raise UsageError("--base is empty; give a git revision or a result file")
    project = find_project()
    new = copy_working_tree(project, scratch / "ours") if project else Checkout(WORKING_TREE) if has_user_code else None
    path = os.path.expanduser(base)  # noqa: PTH111 - these never raise
    if (os.path.exists(path) and not os.path.isdir(path)) or base.lower().endswith(_FILE_ENDINGS):  # noqa: PTH110, PTH112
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
