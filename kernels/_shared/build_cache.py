"""The cache of built libraries and cubins on disk, which processes and machines can share."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock


def cache_dir() -> Path:
    if chosen := os.environ.get("KBENCH_CACHE_DIR"):
        return Path(chosen).absolute()
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kbench").absolute()
    except RuntimeError:  # no home directory, as for a user id that a container does not know
        return Path(os.devnull, "kbench")


@contextmanager
def cached(name: str, suffix: str, identity: object, build: Callable[[Path], Path]) -> Iterator[Path]:
    """Yields the path of a cached build, first calling `build` in an empty folder if there is none.

    The repr of `identity` is the key. If the cache cannot be written, the build goes to a temporary folder.
    """
    entry = cache_dir() / f"{name}-{_digest(repr(identity).encode())[:20]}{suffix}"
    with ExitStack() as stack:
        yield _cached_or_built(entry, build, stack)


def _cached_or_built(entry: Path, build: Callable[[Path], Path], stack: ExitStack) -> Path:
    if _is_whole(entry):
        return entry
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(entry.with_suffix(".lock")))
        # The folder has a fixed name, so that the next build clears what a killed one has left.
        shutil.rmtree(folder := entry.with_suffix(".build"), ignore_errors=True)
        folder.mkdir()
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix="kbench-"))
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    if _is_whole(entry):  # another process built it while we waited
        return entry
    built = build(folder)
    try:
        _publish(built, entry)
    except OSError:
        return built
    return entry


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _is_whole(entry: Path) -> bool:
    """Whether a cached file matches its checksum. Loading a truncated library would kill the process."""
    try:
        return _digest(entry.read_bytes()).encode() == entry.with_suffix(".sha256").read_bytes()
    except OSError:
        return False


def _publish(built: Path, entry: Path) -> None:
    staged = entry.with_suffix(f".{os.getpid()}.tmp")
    shutil.copy(built, staged)
    staged.replace(entry)
    entry.with_suffix(".sha256").write_text(_digest(built.read_bytes()))
