"""A digest of the code behind a run. Unlike a commit, it tells one uncommitted edit from another."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ...formats.user_files import NATIVE, user_files
from ...model.selection import Selection

_SHIPPED = (".py", ".html", *NATIVE)


def package_files() -> dict[Path, Path]:
    """Each file of kbench, kernels and tables included, by its place in the package."""
    folder = Path(__file__).parents[2]
    return {
        path.relative_to(folder): path
        for parent, _, names in os.walk(folder, followlinks=True)
        for path in (Path(parent, name) for name in names if name.endswith(_SHIPPED) and not name.startswith("."))
    }


def fingerprint(selection: Selection) -> str:
    """The same wherever the files lie."""
    named = [(str(place), file) for place, file in package_files().items()]
    named += [(file.name, file) for file in user_files(selection).code]
    digests = []
    for name, file in named:
        with suppress(OSError):
            digests.append(hashlib.sha256(os.fsencode(name) + b"\0" + file.read_bytes()).digest())
    return "x" + hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:12]  # no spreadsheet takes it for a number
