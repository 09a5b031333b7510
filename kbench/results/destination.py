"""Paths that the user asks kbench to write to."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from ..model.errors import UsageError


def check_path(text: str, option: str, kind: str, is_of_kind: Callable[[Path], bool]) -> Path:
    """Refuses a path that cannot be written, or holds another kind of file, without touching it."""
    path = Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    try:
        problem = f"{option} takes a file name" if text.strip() in ("", "-") else _obstacle(text, path)
        if not problem and path.is_file() and path.stat().st_size and not is_of_kind(path):
            problem = f"it exists and is not {kind}"
    except (OSError, ValueError) as error:
        problem = getattr(error, "strerror", None) or str(error)
    if problem:
        raise UsageError(f"cannot write {text or repr(text)}: {problem}")
    return path


def _obstacle(text: str, path: Path) -> str | None:
    if path.is_dir() or text.endswith(os.sep):
        return "it is a directory; give a file name"
    if not path.parent.is_dir():
        return f"there is no directory {path.parent}"
    if path.exists() and not os.access(path, os.W_OK):
        return "permission denied"
    if path.is_file() or not path.exists():
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    return None


def check_page_destination(text: str) -> Path:
    return check_path(text, "--html", "a web page", lambda path: path.suffix.lower() in (".html", ".htm"))


def write_page(path: Path, page: str) -> None:
    """A page that is already there stays whole if the new one cannot be written."""
    real = path.resolve()
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_text(page, "utf-8")
            return
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".kbench-") as scratch:
            Path(scratch, "page").write_text(page, "utf-8")
            Path(scratch, "page").replace(real)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
