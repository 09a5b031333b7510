"""Describes where the workers of one side of a gate find their code."""

from pathlib import Path
from typing import NamedTuple

from .loaded import in_site_packages


class Mirror(NamedTuple):
    """A copy of the user's repository at another revision, or with a fresh build in it."""

    top: Path  # the root of the working tree
    copy: Path

    @property
    def extensions(self) -> Path:
        """The folder in which torch builds this copy's JIT extensions."""
        return self.copy.with_suffix(".extensions")

    def holds(self, path: Path) -> bool:
        """Whether a path lies in the working tree, and not in a virtual environment inside it."""
        real = path.resolve()
        return real.is_relative_to(self.top) and not in_site_packages(real)

    def reflect(self, path: Path) -> Path:
        """Returns the copy's counterpart of a path in the working tree. Any other path is only made absolute."""
        return self.copy / path.resolve().relative_to(self.top) if self.holds(path) else path.absolute()


class Checkout(NamedTuple):
    """The code of one side of a gate: a git revision, or the working tree."""

    label: str  # its name in messages
    commit: str = ""
    folder: Path | None = None  # holds a copy of kbench's kernels/ and cases/, and nothing else
    mirror: Mirror | None = None
    is_base: bool = False  # the base may lack some of what was selected
    packages: tuple[tuple[str, Path], ...] = ()  # each is imported from that folder, and not as it is installed

    @property
    def copies(self) -> list[Path]:
        """The temporary folders that hold this side's code."""
        folders = [self.folder] if self.folder else []
        if self.mirror:
            folders += [self.mirror.copy, self.mirror.extensions]
        return folders

    def shorten(self, text: str) -> str:
        """Removes this side's temporary folders from the paths in a message."""
        for copy in self.copies:
            text = text.replace(f"{copy}/", "")
        return text
