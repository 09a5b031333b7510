"""What `--impl` and `--cases` name, checked without importing any of it."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from ..model.backends import RESERVED
from ..model.errors import UsageError
from ..model.selection import EntryPoint

_FORMS = "FILE.py:FUNCTION or package.module:name"


def parse_impls(texts: Iterable[str], folder: Path | None = None, op: str = "") -> list[EntryPoint]:
    """Each is named after its function, and after its file too where that is ambiguous. Paths start at `folder`."""
    parsed = [_parse(text, folder, op) for text in dict.fromkeys(texts)]
    uses = Counter(each.name or each.default_name for each in parsed)
    impls = []
    for each in parsed:
        short, stem = each.default_name, Path(each.source).stem if each.is_file else each.source
        longer = re.sub(r"[^\w.-]", "_", f"{stem}.{short}")
        impls.append(each._replace(name=each.name or (longer if short in RESERVED or uses[short] > 1 else short)))
    for name, count in Counter(each.name for each in impls).items():
        if count > 1 or name in RESERVED:
            raise UsageError(f"two backends would be called {name}; name yours with --impl NAME=FILE.py:FUNCTION")
    return impls


def _parse(text: str, folder: Path | None, op: str) -> EntryPoint:
    source, _, function = text.strip().rpartition(":")
    if not source or not all(part.isidentifier() for part in function.split(".")):
        raise UsageError(f"--impl takes {_FORMS}, not {text[:80]!r}")
    name = ""
    if (named := re.fullmatch(r"(\w[\w.-]*)=(.+)", source)) and not os.path.isfile(_joined(source, folder)):  # noqa: PTH113
        name, source = named.groups()
    if source.endswith(".py"):
        return EntryPoint(name, _existing("--impl", source, folder), function, op)
    if not all(part.isidentifier() for part in source.split(".")):
        raise UsageError(f"--impl takes {_FORMS}, and {source[:80]!r} is neither a .py file nor a module")
    return EntryPoint(name, source, function, op)


def parse_tables(texts: Iterable[str], folder: Path | None = None) -> tuple[str, ...]:
    paths = dict.fromkeys(_existing("--cases", text, folder, or_folder=True) for text in texts)
    for path in paths:
        if not (path.endswith(".py") or Path(path).is_dir()):
            raise UsageError(f"--cases takes a .py file or a folder of them, not {path[:80]!r}")
    return tuple(paths)


def files_in_folder(folder: Path) -> list[Path]:
    """Those that `--cases` imports. Only running a file shows whether it declares an operator."""
    return sorted(x for x in folder.glob("[!_.]*.py") if x.is_file() and x.name not in ("setup.py", "conftest.py"))


def _existing(option: str, text: str, folder: Path | None, or_folder: bool = False) -> str:
    """From the current directory if it lies below that, so that a result file names no home directory."""
    if not text.strip():
        raise UsageError(f"{option} is empty")
    path = os.path.abspath(_joined(text, folder))  # noqa: PTH100 - keeps links; these never raise
    if not (os.path.isfile(path) or (or_folder and os.path.isdir(path))):  # noqa: PTH112, PTH113
        raise UsageError(f"{option}: there is no file {text[:200]}")
    is_near = Path(path).is_relative_to(Path.cwd()) or not text.startswith(("/", "~"))
    return os.path.relpath(path) if is_near else path


def _joined(text: str, folder: Path | None) -> str:
    return os.path.join(folder or "", os.path.expanduser(text))  # noqa: PTH111, PTH118
