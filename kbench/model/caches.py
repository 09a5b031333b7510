"""Finds the folder for builds, also for a user with no writable home, as in a container."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def cache_dir() -> Path:
    """Returns kbench's cache folder, which is the one that `kbench.kernels` uses in a worker."""
    environment = cache_environment() | dict(os.environ)
    default = Path(environment.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kbench")  # noqa: PTH111
    return Path(environment.get("KBENCH_CACHE_DIR") or default).absolute()


def unpacked_dir() -> Path:
    """Returns the folder that holds each solution's and reference's source files, under a hash of their content."""
    return cache_dir() / "unpacked"


def cache_environment() -> dict[str, str]:
    """Returns variables that move kbench's, torch's and Triton's caches out of a home that is not writable."""
    if os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 - never raises
        return {}
    return dict.fromkeys(("XDG_CACHE_HOME", "TRITON_HOME"), str(_private_folder()))


@cache
def _private_folder() -> Path:
    """Returns a temporary folder that only this user can write to, since libraries are loaded from it."""
    folder = Path(tempfile.gettempdir(), f"kbench.{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        if (found := folder.lstat()).st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    return Path(tempfile.mkdtemp(prefix="kbench."))
