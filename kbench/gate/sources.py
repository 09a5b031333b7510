"""What the gate measures, and what `--base` names. Needs no torch, so that a mistake is reported at once."""

import os
from pathlib import Path
from typing import NamedTuple

from .. import catalog
from ..errors import UsageError
from ..results.reader import Results, load_results
from ..runner.child import Tree
from .trees import WORKING_TREE, copy_revision, copy_working_tree, find_checkout, mirror_revision

_FILE_ENDINGS = (".csv", ".tsv", ".gz")


class Sources(NamedTuple):
    base: Results | Tree
    new: Tree | None  # None for the installed kernels

    @property
    def ops(self) -> list[str]:
        """The operators that may be named."""
        folders = [each.folder / "cases" for each in self if isinstance(each, Tree) and each.folder]
        return list(catalog.tables(folders) if folders else catalog.tables())

    @property
    def seed(self) -> int:
        return self.base.rows[0].seed % 2**32 if isinstance(self.base, Results) else 0


def gather_sources(base: str, scratch: Path, has_own_code: bool) -> Sources:
    """A user's own files are measured where they lie."""
    if not base.strip():  # an unset variable in a CI script
        raise UsageError("--base is empty; give a git revision or a result file")
    checkout = find_checkout()
    path = os.path.expanduser(base)  # noqa: PTH111 - these never raise
    is_file = os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112
    old: Results | Tree
    if is_file or base.lower().endswith(_FILE_ENDINGS):
        old = load_results(base)
        if old.rows[0].target:
            raise UsageError(f"{old.name} is from `kbench inspect`; inspect again, and use `kbench compare`")
    elif has_own_code:
        old = mirror_revision(Path.cwd(), base, scratch / "revision")
        if checkout:
            old = old._replace(folder=copy_revision(checkout, base, scratch / "old").folder)
    elif checkout:
        old = copy_revision(checkout, base, scratch / "old")
    else:
        raise UsageError(
            f"--base {base[:60]!r} is no file, and a git revision needs a checkout with --impl or --cases in it, "
            f"or with kbench's kernels/ and cases/"
        )
    if checkout:
        return Sources(old, copy_working_tree(checkout, scratch / "new"))
    return Sources(old, Tree(None, WORKING_TREE, "") if has_own_code else None)
