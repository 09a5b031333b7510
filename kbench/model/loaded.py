"""The files that a worker really loaded, which may be other than those that it was meant to."""

import re
from pathlib import Path
from typing import NamedTuple

_LIBRARY = re.compile(r".*\.(so(\.\d+)*|dylib)")


class Stamp(NamedTuple):
    """What a result file records of one file of code, or of an installed package's Python as a whole."""

    name: str  # from the current directory, from a folder on Python's path, or from the home directory
    digest: str

    def __str__(self) -> str:
        return f"{self.name}@{self.digest}"


class LoadedFile(NamedTuple):
    path: Path  # with no link in it
    stamp: Stamp | None = None  # None for data


def parse_stamps(cell: str) -> list[Stamp]:
    return [Stamp(*each) for each in re.findall(r"(.+?)@([0-9a-f]{12})(?: |$)", cell)]


def is_shared_library(path: Path) -> bool:
    return bool(_LIBRARY.fullmatch(path.name))
