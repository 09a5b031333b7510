"""Limits what a solution's process can write, with Linux's Landlock, and moves its caches to where it can."""

import os
import site
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..model.environment import cache_dir

# The first that covers truncation, in Linux 6.2. Version 1 also forbids the renames of Triton's cache.
_MIN_LANDLOCK_ABI = 3
_DEVICES = ("null", "zero", "full", "nvidia*", "dri", "kfd", "dxg")
_SHARED_MEMORY = Path("/dev/shm")  # of `multiprocessing`, whose locks torch.compile needs
_CACHE_VARIABLES = (
    *("HOME", "XDG_CACHE_HOME", "TRITON_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("TVM_FFI_CACHE_DIR", "CUPY_CACHE_DIR", "NUMBA_CACHE_DIR", "TILELANG_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE"),
    "CCACHE_DIR",
)


def can_confine() -> bool:
    """Whether this machine can keep a solution from writing outside its own folders."""
    if sys.platform == "linux":
        import py_landlock

        with suppress(py_landlock.LandlockError):
            return py_landlock.get_abi_version() >= _MIN_LANDLOCK_ABI
    return False


def move_in(scratch: Path, build: Path) -> None:
    """Points the temporary folder into `scratch` and the compilers' caches into `build`, and changes the folder.

    The new current folder has a link to each entry of the old one. So a relative path reads what it did before, and a
    new file lands in `scratch`.
    """
    os.environ |= {"KBENCH_CACHE_DIR": str(cache_dir()), "PYTHONUSERBASE": site.getuserbase()}
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # its pool's processes could not start CUDA under Landlock
    for name in _CACHE_VARIABLES:
        (build / name.lower()).mkdir(parents=True, exist_ok=True)
        os.environ[name] = str(build / name.lower())
    for name in ("tmp", "work"):
        (scratch / name).mkdir()
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch / "tmp")
    with suppress(PermissionError):
        for each in Path.cwd().iterdir():
            (scratch / "work" / each.name).symlink_to(each)
    os.chdir(scratch / "work")


def confine(folders: Sequence[Path], protected: Sequence[Path]) -> None:
    """Keeps this thread, and all that it starts, from writing outside `folders` and from signalling other processes.

    /dev/shm stays writable, unless one of the `protected` paths is in it.
    """
    with suppress(OSError):  # so that Linux kills the solution when memory runs out, and nothing else
        Path("/proc/self/oom_score_adj").write_text("1000")
    if not can_confine():
        return
    from py_landlock import AccessFs, Landlock, Scope

    if _SHARED_MEMORY.is_dir() and not any(each.resolve().is_relative_to(_SHARED_MEMORY) for each in protected):
        folders = [*folders, _SHARED_MEMORY]
    devices = [each for pattern in _DEVICES for each in Path("/dev").glob(pattern) if each.exists()]
    rules = Landlock(strict=False).allow_all_network().allow_scope(Scope.ABSTRACT_UNIX_SOCKET)
    rules.allow_read("/").allow_execute("/")
    rules.add_path_rule(*folders, access=~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK))
    # CUDA names its threads by writing under /proc/self.
    rules.add_path_rule(*devices, "/proc/self", access=AccessFs.WRITE_FILE | AccessFs.TRUNCATE | AccessFs.IOCTL_DEV)
    rules.apply()
