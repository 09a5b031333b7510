"""The rule that keeps a gate from comparing code with itself.

    Every file that a side loaded must be made from that side's version of the repository.

The workers record what they load. A file in a folder that the gate filled for that side is right by construction. Any
other file, such as an installed copy or a library that was built in place, is at best the working tree's version. So
the base may load it only if none of its sources has changed, and neither side may if it is out of date.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ..model.loaded import in_site_packages, is_shared_library
from .installs import Installs
from .sources import Sources, is_compiled_source, is_named_after
from .trees import Tree, WorkingTree


class Loaded(NamedTuple):
    """The files that one side's workers have loaded."""

    files: Collection[Path]
    private_folders: Sequence[Path] = ()  # the copies and builds that the gate made for this side

    def partition(self) -> tuple[set[Path], set[Path]]:
        """Returns the files in the private folders, relative to them, and the absolute paths of all the others."""
        private, others = set(), set()
        for file in self.files:
            if folder := next(filter(file.is_relative_to, self.private_folders), None):
                private.add(file.relative_to(folder))
            else:
                others.add(file)
        return private, others


class Violation(NamedTuple):
    """A loaded file that was not made from its side's version of a source file."""

    file: Path
    source: Path  # relative to the repository
    is_stale: bool  # the file predates the working tree's source; otherwise the base's source differs


class OwnCodeRule:
    """Checks that every file that a side of a gate loaded was made from that side's version of the repository."""

    def __init__(self, working: WorkingTree, base: Tree | None) -> None:
        """Takes the files of both sides; `base` is None if the baseline is a result file."""
        self._working, self._base = working, base
        self.installs = Installs(working, base)
        self._sources = Sources(working, self.installs)
        self._checked: set[tuple[Path, bool, bool]] = set()

    def find_violation(self, base: Loaded, new: Loaded) -> Violation | None:
        (private_to_base, of_base), (_, of_new) = base.partition(), new.partition()
        for file in sorted(of_base | of_new):
            by_base, by_new = file in of_base, file in of_new
            if (file, by_base, by_new) in self._checked:
                continue
            with suppress(OSError):  # a temporary file may be gone
                if not self._may_be_generated_by_its_side(file, by_base, by_new):
                    if by_base and (source := self._sources.find(file, self._changed, private_to_base)):
                        return Violation(file, source, is_stale=False)
                    if source := self._sources.find(file, self._edited_since(file, of_new)):
                        return Violation(file, source, is_stale=True)
            self._checked.add((file, by_base, by_new))
        return None

    def _may_be_generated_by_its_side(self, file: Path, by_base: bool, by_new: bool) -> bool:
        """Whether to presume that a file is JIT output, since only one side loaded it and it is not installed.

        In the working tree, it must also be the new side's, and no shared library.
        """
        if self._base is None or (by_base and by_new) or in_site_packages(file) or self.installs.is_installed(file):
            return False
        if file.is_relative_to(self._working.folder):
            return by_new and not is_shared_library(file)  # a library there may be left from an earlier build
        return True

    @cached_property
    def _changed(self) -> list[Path]:
        """The files that differ between the base and the working tree."""
        return self._working.differences_from(self._base) if self._base else []

    def _edited_since(self, file: Path, of_new: Collection[Path]) -> list[Path]:
        """Returns the working tree's files that were edited after `file` was copied or built.

        A copy is judged by its content, and a library by its modification time.
        """
        working = self._working
        if not is_shared_library(file):
            original = self.installs.original_of(file)
            if original and original in working.files and working.digest(original) != working.digest(file):
                return [original]
            return []
        built_at = file.stat().st_mtime
        sources = filter(is_compiled_source, self._files_that_can_outdate(file, of_new))
        return [x for x in sources if x in working.files and (working.folder / x).stat().st_mtime > built_at]

    def _files_that_can_outdate(self, library: Path, of_new: Collection[Path]) -> list[Path]:
        """Returns the files whose modification times a library's is compared with.

        pip renews every file that it installs. An incremental build in place leaves a library alone after an edit to
        another library's source, so there fewer files count.
        """
        if self.installs.project_of(library):
            return sorted(self._working.tracked)
        if not library.is_relative_to(self._working.folder):
            return []
        if self._base is None:
            return sorted(each for each in self._working.files if is_named_after(library, each))
        libraries = list(filter(is_shared_library, of_new))
        return [
            each
            for each in self._changed
            if is_named_after(library, each) or not any(is_named_after(other, each) for other in libraries)
        ]
