"""Checks, locks and replaces the files that the user asks kbench to write, so that no other file is lost."""

import fcntl
import io
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..model.errors import UsageError

_REPORT_TITLE = b"<title>kbench report</title>"


def check_path(text: str, option: str, kind: str, is_of_kind: Callable[[Path], bool]) -> Path:
    """Returns the path that an option names. Raises UsageError if it is unwritable or holds another kind of file."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    try:
        problem = f"{option} takes a file name" if text.strip() in ("", "-") else _why_unwritable(text, path)
        if not problem and path.is_file() and path.stat().st_size and not is_of_kind(path):
            problem = f"it exists and is not {kind}"
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or str(error)
    if problem:
        raise UsageError(f"cannot write {text or repr(text)}: {problem}")
    return path


def _why_unwritable(text: str, path: Path) -> str | None:
    if path.is_dir() or text.endswith(os.sep):
        return "it is a directory; give a file name"
    if not path.parent.is_dir():
        return f"there is no directory {path.parent}"
    if path.exists() and not os.access(path, os.W_OK):
        return "permission denied"
    if path.is_file() or not path.exists():
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    return None


def open_locked(path: Path) -> io.FileIO:
    """Opens or creates a file for appending, and locks it so that no other run writes it.

    The lock is released when the process ends, however it ends. Raises UsageError if another process holds it.
    """
    while True:
        file = io.FileIO(path, "ab")
        if not path.is_file():  # any number of runs may write /dev/null
            return file
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise UsageError(f"cannot write {path}: another kbench is writing it") from None
        except OSError:  # this file system has no locks
            return file
        if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
            return file
        file.close()  # it became another run's backup meanwhile


def replace_file(path: Path, content: bytes) -> None:
    """Writes a file atomically, so that an earlier one stays whole if that fails. Its mode and links to it are kept."""
    real = path.resolve()
    with tempfile.TemporaryDirectory(dir=real.parent, prefix=".kbench-") as scratch:
        (draft := Path(scratch, "draft")).write_bytes(content)
        if real.exists():
            shutil.copymode(real, draft)
        draft.replace(real)


def check_page_destination(text: str) -> Path:
    """Returns the path of `--html`, which may replace only an earlier report."""
    return check_path(text, "--html", "a kbench report", _is_report)


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _REPORT_TITLE in file.read(1024)


def write_text(path: Path, text: str) -> None:
    """Writes to a path that `check_path` has allowed. Raises UsageError."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(text, "utf-8")
        else:
            replace_file(path, text.encode())
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
