"""Describes the files that a worker loaded, which the gate and `--resume` check."""

import re
from pathlib import Path
from typing import NamedTuple

DIGEST_DIGITS = 12  # hexadecimal, of a SHA-256; fixed by the result format
SITE_FOLDERS = frozenset({"site-packages", "dist-packages"})

_LIBRARY = re.compile(r".*\.(so(\.\d+)*|dylib)")


class Stamp(NamedTuple):
    """The name and content digest of a loaded file or installed package, as a result file records them."""

    name: str  # relative to the current folder, a folder on Python's path, or the home folder
    digest: str

    def __str__(self) -> str:
        return f"{self.name}@{self.digest}"


class LoadedFile(NamedTuple):
    """A file of the user's that a worker imported, mapped or read."""

    path: Path  # with symbolic links resolved
    stamp: Stamp | None = None  # None for data


def parse_stamps(cell: str) -> list[Stamp]:
    """Returns the stamps in a cell of a result file's `loaded` column."""
    return [Stamp(*each) for each in re.findall(rf"(.+?)@([0-9a-f]{{{DIGEST_DIGITS}}})(?: |$)", cell)]


def in_site_packages(path: Path) -> bool:
    return not SITE_FOLDERS.isdisjoint(path.parts)


def is_shared_library(path: Path) -> bool:
    return bool(_LIBRARY.fullmatch(path.name))
