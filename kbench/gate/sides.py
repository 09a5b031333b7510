"""What the gate measures, and what `--base` names. Needs no torch, so that a mistake is reported at once."""

import os
from pathlib import Path
from typing import NamedTuple

from ..model.builtin import builtin_tables
from ..model.checkout import Checkout
from ..model.errors import UsageError
from ..results.reader import Results, load_results
from .checkouts import WORKING_TREE, copy_revision, copy_working_tree, find_project, mirror_revision

_FILE_ENDINGS = (".csv", ".tsv", ".gz")


class Sides(NamedTuple):
    base: Results | Checkout
    new: Checkout | None  # None for the installed kernels

    @property
    def ops(self) -> list[str]:
        """The operators that may be named."""
        folders = [each.folder / "cases" for each in self if isinstance(each, Checkout) and each.folder]
        return list(builtin_tables(folders))

    @property
    def new_label(self) -> str:
        return self.new.label if self.new else "the installed kernels"

    @property
    def seed(self) -> int:
        return self.base.rows[0].seed % 2**32 if isinstance(self.base, Results) else 0


def gather_sides(base: str, scratch: Path, has_user_code: bool) -> Sides:
    """A user's own files are measured where they lie."""
    if not base.strip():  # an unset variable in a CI script
        raise UsageError("--base is empty; give a git revision or a result file")
    project = find_project()
    path = os.path.expanduser(base)  # noqa: PTH111 - these never raise
    is_file = os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112
    old: Results | Checkout
    if is_file or base.lower().endswith(_FILE_ENDINGS):
        old = load_results(base)
        if old.rows[0].target:
            raise UsageError(f"{old.name} is from `kbench inspect`; inspect again, and use `kbench compare`")
    elif has_user_code:
        old = mirror_revision(Path.cwd(), base, scratch / "revision")
        if project:
            old = old._replace(folder=copy_revision(project, base, scratch / "old").folder)
    elif project:
        old = copy_revision(project, base, scratch / "old")
    else:
        raise UsageError(
            f"--base {base[:60]!r} is no file, and a git revision needs a checkout with --impl or --cases in it, "
            f"or with kbench's kernels/ and cases/"
        )
    if project:
        return Sides(old, copy_working_tree(project, scratch / "new"))
    return Sides(old, Checkout(WORKING_TREE) if has_user_code else None)
