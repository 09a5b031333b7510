"""Where builds are kept, also for a user with no home to write in, as in a container that runs under any id."""

import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path


def cache_dir() -> Path:
    """The same as that of `kbench.kernels`, which a worker is told of."""
    environment = cache_environment() | dict(os.environ)
    default = Path(environment.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kbench")  # noqa: PTH111
    return Path(environment.get("KBENCH_CACHE_DIR") or default).absolute()


def unpacked_dir() -> Path:
    """Has a folder for each solution and reference, named after its content."""
    return cache_dir() / "unpacked"


def cache_environment() -> dict[str, str]:
    """Defaults that move the caches of kbench, torch and Triton out of such a home."""
    if os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111 - never raises
        return {}
    return dict.fromkeys(("XDG_CACHE_HOME", "TRITON_HOME"), str(_private_folder()))


@cache
def _private_folder() -> Path:
    """Libraries are loaded from it, so it must be nobody else's to write."""
    folder = Path(tempfile.gettempdir(), f"kbench.{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        if (found := folder.lstat()).st_uid == os.getuid() and not found.st_mode & 0o077:
            return folder
    return Path(tempfile.mkdtemp(prefix="kbench."))
