"""What a cluster's machines are sent: kbench itself and the user's files, laid out as they are here."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import UsageError
from ..fingerprint import package_files
from ..own.blame import is_library
from ..own.files import own_files
from ..selection import Selection

MOST_BYTES = 100 * 2**20
_OWN = "own"  # holds each of the user's files under its absolute path


class Parcel(NamedTuple):
    """How to use the folder that `pack` filled, wherever it is unpacked."""

    selection: Selection
    start: Path  # the current directory
    roots: tuple[Path, ...]  # that modules are imported from

    def unpack(self) -> tuple[Selection, Path, list[Path]]:
        """On the other machine: the selection, the directory to work in, and those to import from."""
        folder = Path(__file__).parents[2]

        def there(path: str) -> str:
            return str(_place(folder, Path(path))) if os.path.isabs(path) else path  # noqa: PTH117

        impls = tuple(each._replace(source=there(each.source)) for each in self.selection.impls)
        start = _place(folder, self.start)
        selection = replace(self.selection, impls=impls, cases=tuple(map(there, self.selection.cases)), start=start)
        return selection, start, [_place(folder, each) for each in self.roots]


def pack(selection: Selection, folder: Path) -> Parcel:
    code, data, roots = own_files(selection)
    own = sorted(file for file in code | data if not is_library(str(file)))
    if sum(file.stat().st_size for file in own) > MOST_BYTES:
        largest = max(own, key=lambda file: file.stat().st_size)
        raise UsageError(
            f"--ray ships up to {MOST_BYTES // 2**20} MiB, and your code names more, such as {largest}; "
            f"put that where every node can read it, and name it by an absolute path"
        )
    copies = {folder / "kbench" / place: file for place, file in package_files().items()}
    for copy, file in (copies | {_place(folder, file): file for file in own}).items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.copy(file, copy)
        except PermissionError:
            raise UsageError(f"--ray cannot ship {file}: permission denied") from None
    return Parcel(selection, Path.cwd(), tuple(sorted(each for each in roots if not is_library(f"{each}{os.sep}"))))


def _place(folder: Path, path: Path) -> Path:
    return folder / _OWN / path.relative_to(path.anchor)
