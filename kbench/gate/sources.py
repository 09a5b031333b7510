"""What the gate measures, and what `--base` names. Needs no torch, so that a mistake is reported at once."""

import os
from pathlib import Path
from typing import NamedTuple

from .. import catalog
from ..errors import UsageError
from ..results.reader import Results, load_results
from ..runner.child import Tree
from .trees import copy_revision, copy_working_tree, find_checkout

_FILE_ENDINGS = (".csv", ".tsv", ".gz")


class Sources(NamedTuple):
    base: Results | Tree
    new: Tree | None  # None for the installed kernels

    @property
    def ops(self) -> list[str]:
        """The operators that may be named."""
        folders = [each.folder / "cases" for each in self if isinstance(each, Tree)]
        return list(catalog.tables(folders) if folders else catalog.tables())

    @property
    def seed(self) -> int:
        return self.base.rows[0].seed % 2**32 if isinstance(self.base, Results) else 0


def gather_sources(base: str, scratch: Path) -> Sources:
    if not base.strip():  # an unset variable in a CI script
        raise UsageError("--base is empty; give a git revision or a result file")
    checkout = find_checkout()
    path = os.path.expanduser(base)  # noqa: PTH111 - these never raise
    is_file = os.path.exists(path) and not os.path.isdir(path)  # noqa: PTH110, PTH112
    if is_file or base.lower().endswith(_FILE_ENDINGS):
        return Sources(load_results(base), copy_working_tree(checkout, scratch / "new") if checkout else None)
    if checkout is None:
        raise UsageError(
            f"--base {base[:60]!r} is no file, and a git revision needs a checkout with kbench's kernels/ and cases/"
        )
    return Sources(copy_revision(checkout, base, scratch / "old"), copy_working_tree(checkout, scratch / "new"))
