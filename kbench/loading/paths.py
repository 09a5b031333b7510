"""Parses the arguments of `--impl` and `--cases`, and lists and reads the files that they name. It imports none."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TypeVar, cast

from ..model.backends import RESERVED
from ..model.errors import UsageError
from ..model.selection import EntryPoint

_FUNCTION_FORMS = "FILE.py:FUNCTION or package.module:name"
_SOLUTION_FORMS = "a .py file with ModelNew, a .json file or a folder"
_NAME_AND_SOURCE = re.compile(r"(\w[\w.-]*)=(.+)")
_SUFFIXES = (".py", ".json")  # of tables, and of the problems and solutions in every format
_NUMBER_WIDTH = 12  # digits; numbers in paths are padded to this, so that they sort by value

T = TypeVar("T")

_search_cache: ContextVar[dict[object, object]] = ContextVar("search_cache")


def parse_impls(texts: Iterable[str], folder: Path | None = None, op: str = "") -> list[EntryPoint]:
    """Parses the arguments of `--impl`, and gives each a unique backend name. Relative paths start at `folder`.

    The name is the one given, or else the function's, with its file's in front where two would be the same.
    """
    parsed = [_parse(text, folder, op) for text in dict.fromkeys(texts)]
    uses = Counter(each.name or each.default_name for each in parsed)
    impls = []
    for each in parsed:
        short, stem = each.default_name, Path(each.source).stem if each.is_file else each.source
        stem = stem if each.function else Path(each.source).absolute().parent.name
        longer = re.sub(r"[^\w.-]", "_", f"{stem}.{short}")
        impls.append(each._replace(name=each.name or (longer if short in RESERVED or uses[short] > 1 else short)))
    for name, count in Counter(each.name for each in impls).items():
        if count > 1 or name in RESERVED:
            raise UsageError(f"two backends would be called {name}; name yours with --impl NAME=FILE.py:FUNCTION")
    return impls


def _parse(text: str, folder: Path | None, op: str) -> EntryPoint:
    if solutions := _as_solutions(text.strip(), folder, op):
        return solutions
    source, _, function = text.strip().rpartition(":")
    if not source or not all(part.isidentifier() for part in function.split(".")):
        raise UsageError(f"--impl takes {_FUNCTION_FORMS}, or else solutions: {_SOLUTION_FORMS}; not {text[:80]!r}")
    name = ""
    if (named := _NAME_AND_SOURCE.fullmatch(source)) and not os.path.isfile(_joined(source, folder)):  # noqa: PTH113
        name, source = named.groups()
    if source.endswith(".py"):
        return EntryPoint(name, _existing_path("--impl", source, folder), function, op)
    if not all(part.isidentifier() for part in source.split(".")):
        raise UsageError(f"--impl takes {_FUNCTION_FORMS}, and {source[:80]!r} is neither a .py file nor a module")
    return EntryPoint(name, source, function, op)


def _as_solutions(text: str, folder: Path | None, op: str) -> EntryPoint | None:
    """Parses an argument of `--impl` that names a solution or a folder of them. Returns None for any other."""
    named = not os.path.exists(_joined(text, folder)) and _NAME_AND_SOURCE.fullmatch(text)  # noqa: PTH110 - never raises
    name, source = named.groups() if named else ("", text)
    if source.endswith(_SUFFIXES) or (source and os.path.isdir(_joined(source, folder))):  # noqa: PTH112
        path = _existing_path("--impl", source, folder, or_folder=True)
        if not path.endswith(".py") or mentions(Path(path), "ModelNew"):
            return EntryPoint(name, path, "", op)
    return None


@contextmanager
def searching() -> Iterator[None]:
    """Marks one pass over a set of problems, during which `once_per_search` functions cache their results."""
    token = _search_cache.set(_search_cache.get({}))
    try:
        yield
    finally:
        _search_cache.reset(token)


def once_per_search(function: Callable[[Path], T]) -> Callable[[Path], T]:
    """Caches `function(path)` during `searching()`, so that a folder is listed once, and not once for each file.

    It is not cached for longer, since a session's files may change between its runs.
    """

    def remembering(path: Path) -> T:
        known = _search_cache.get({})
        if (function, path) not in known:
            known[function, path] = function(path)
        return cast(T, known[function, path])

    return remembering


def content_of(file: Path) -> bytes:
    """Returns a file's bytes. Raises UsageError if it cannot be read."""
    try:
        return file.read_bytes()
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None


def mentions(file: Path, *words: str) -> bool:
    """Whether a file contains every one of `words`."""
    content = content_of(file)
    return all(each.encode() in content for each in words)


def may_be_table(file: Path) -> bool:
    """Whether a file's text suggests that it declares an `Op`. Problems and solutions must not be run to find out."""
    return bool(re.search(rb"(?s)(from|import) kbench.*\bOp\b", content_of(file)))


def files_below(folder: Path, *suffixes: str) -> list[Path]:
    """Lists files recursively in natural order, with 2 before 10, leaving out hidden and installed ones."""
    found = []
    for parent, below, names in os.walk(folder):
        below[:] = [] if "pyvenv.cfg" in names else [each for each in below if not each.startswith((".", "__"))]
        found += [Path(parent, name) for name in names if name.endswith(suffixes) and not name.startswith((".", "__"))]
    return sorted(found, key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(_NUMBER_WIDTH), str(file)))


def parse_tables(texts: Iterable[str], folder: Path | None = None) -> tuple[str, ...]:
    """Returns the distinct paths in the arguments of `--cases`. Raises UsageError if one is missing or unsuitable."""
    paths = dict.fromkeys(_existing_path("--cases", text, folder, or_folder=True) for text in texts)
    for path in paths:
        if not (path.endswith(_SUFFIXES) or Path(path).is_dir()):
            raise UsageError(f"--cases takes a .py file, a .json definition or a folder, not {path[:80]!r}")
    return tuple(paths)


def files_in_folder(folder: Path) -> list[Path]:
    """Lists the files of a folder that `--cases` imports. Only running one shows whether it declares an operator."""
    return sorted(x for x in folder.glob("[!_.]*.py") if x.is_file() and x.name not in ("setup.py", "conftest.py"))


def _existing_path(option: str, text: str, folder: Path | None, or_folder: bool = False) -> str:
    """Returns the path that an option names, or raises UsageError if nothing is there.

    A path below the current directory is made relative, so that a result file names no home directory.
    """
    if not text.strip():
        raise UsageError(f"{option} is empty")
    path = os.path.abspath(_joined(text, folder))  # noqa: PTH100 - keeps links; these never raise
    if not (os.path.isfile(path) or (or_folder and os.path.isdir(path))):  # noqa: PTH112, PTH113
        raise UsageError(f"{option}: there is no file {text[:200]}")
    is_near = Path(path).is_relative_to(Path.cwd()) or not text.startswith(("/", "~"))
    return os.path.relpath(path) if is_near else path


def _joined(text: str, folder: Path | None) -> str:
    """Returns a path with `~` expanded, starting at `folder` if it is relative."""
    return os.path.join(folder or "", os.path.expanduser(text))  # noqa: PTH111, PTH118
