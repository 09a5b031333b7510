"""The environment of the programs that kbench starts: their cache folders, and the variables kept from them."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

# git exports some of these to hooks. The list is that of `git rev-parse --local-env-vars`, with the last two added.
# GIT_CONFIG_PARAMETERS and GIT_CONFIG_COUNT are left out, and so are passed on, since they may carry credentials.
GIT_REPOSITORY_VARIABLES = (
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_CONFIG",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_GRAFT_FILE",
    "GIT_SHALLOW_FILE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_REPLACE_REF_BASE",
    "GIT_PREFIX",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_QUARANTINE_PATH",
)


def inherited_environment() -> dict[str, str]:
    """Returns `os.environ` without the variables that would tie a child's git commands to the user's repository."""
    return {name: value for name, value in os.environ.items() if name not in GIT_REPOSITORY_VARIABLES}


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
