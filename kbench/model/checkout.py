"""The code of one side of a gate."""

from pathlib import Path
from typing import NamedTuple


class Mirror(NamedTuple):
    """A copy of the user's repository at another revision, or with a fresh build in it."""

    top: Path  # of the working tree
    copy: Path

    def holds(self, path: Path) -> bool:
        """An environment inside the repository is no part of it."""
        real = path.resolve()
        return real.is_relative_to(self.top) and not {"site-packages", "dist-packages"} & set(real.parts)

    def reflect(self, path: Path) -> Path:
        return self.copy / path.resolve().relative_to(self.top) if self.holds(path) else path.absolute()


class Checkout(NamedTuple):
    label: str
    commit: str = ""
    folder: Path | None = None  # holds a copy of kbench's kernels/ and cases/, and nothing else
    mirror: Mirror | None = None
    is_base: bool = False  # so it may lack some of what was selected
    packages: tuple[tuple[str, Path], ...] = ()  # each is imported from that folder, and not as it is installed

    def shorten(self, text: str) -> str:
        """Calls the files of its copies what the repository calls them."""
        for copy in filter(None, [self.folder, self.mirror and self.mirror.copy]):
            text = text.replace(f"{copy}/", "")
        return text
