"""Hashes the code behind a run. Unlike a commit, the digest tells one uncommitted edit from another."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from ...formats.user_files import NATIVE, user_files
from ...model.loaded import DIGEST_DIGITS
from ...model.selection import Selection

_PACKAGE_SUFFIXES = (".py", ".html", *NATIVE)


def package_files() -> dict[Path, Path]:
    """Maps the relative path of each file in the kbench package, with its kernels and tables, to its full path."""
    folder = Path(__file__).parents[2]
    return {
        path.relative_to(folder): path
        for parent, _, names in os.walk(folder, followlinks=True)
        for path in (
            Path(parent, name) for name in names if name.endswith(_PACKAGE_SUFFIXES) and not name.startswith(".")
        )
    }


def fingerprint(selection: Selection) -> str:
    """Returns a digest of kbench's files and the selection's source files, wherever they lie."""
    named = [(str(place), file) for place, file in package_files().items()]
    named += [(file.name, file) for file in user_files(selection).code]
    digests = []
    for name, file in named:
        with suppress(OSError):
            digests.append(hashlib.sha256(os.fsencode(name) + b"\0" + file.read_bytes()).digest())
    digest = hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:DIGEST_DIGITS]
    return f"x{digest}"  # the x keeps a spreadsheet from taking it for a number
