"""Imports a user's file or module as Python would from the file's own folder, and reports errors as UsageError."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, reduce
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import ModuleType
from typing import Any

from ..model.errors import UsageError, unknown
from ..model.selection import EntryPoint
from .tracebacks import cannot_load, is_kbench, is_library

listeners: list[Callable[[str], None]] = []  # each is told what is being loaded, and "" when that is over
in_progress: list[str] = []  # what is being loaded, the innermost last
built_packages: set[str] = set()  # a gate's side imports these from its build, wherever their source lies

_roots: list[str] = []  # the folders that have been put at the front of sys.path


class NoSuchFunction(UsageError):
    """The function or the module that `--impl` names does not exist."""


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Marks a block in which the user's code is being loaded, so that a hang or a crash there can be attributed."""

    def announce() -> None:
        for listener in listeners:
            listener(in_progress[-1] if in_progress else "")

    in_progress.append(what)
    announce()
    try:
        yield
    finally:
        in_progress.pop()
        announce()


@cache
def load_function(impl: EntryPoint) -> Callable[..., Any]:
    """Imports and returns the function that `--impl` names. Raises UsageError if it is missing or is not callable."""
    module = import_file(Path(impl.source)) if impl.is_file else _import_module(impl.source)
    try:
        function = reduce(getattr, impl.function.split("."), module)
    except AttributeError:
        defined = [name for name, each in vars(module).items() if callable(each) and not name.startswith("_")]
        problem = unknown("function", impl.function, defined) if defined else "there is no function"
        raise NoSuchFunction(f"in {impl.source}: {problem}") from None
    if type(function).__module__.startswith("triton.runtime"):
        raise UsageError(f"{impl.target} is a Triton kernel, which needs a grid; name the function that launches it")
    if not callable(function):
        raise UsageError(f"{impl.target} is {type(function).__name__}, not a function")
    return function


def file_of(impl: EntryPoint) -> Path | None:
    """Returns the relative path of an implementation's file, or None if it has none. This imports it."""
    load_function(impl)
    file = impl.source if impl.is_file else getattr(sys.modules[impl.source], "__file__", None)
    return Path(os.path.relpath(file)) if file else None  # relative, so that it also holds on a cluster's driver


def import_name(file: Path) -> tuple[Path, str]:
    """Returns the folder to put on sys.path for a file, and its dotted module name, which includes its packages."""
    folder, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (folder / "__init__.py").is_file() and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    return folder, ".".join(parts) or file.stem


@cache
def import_file(path: Path) -> ModuleType:
    """Imports a Python file once. It gets its natural module name if that is free, and a unique one otherwise."""
    file = Path(os.path.abspath(path))  # noqa: PTH100 - a link keeps its neighbours
    root, name = import_name(file)
    top = name.partition(".")[0]
    with importing_from(file):
        known = getattr(sys.modules.get(top), "__file__", "") or ""
        is_free = top not in sys.modules and top not in sys.stdlib_module_names
        is_free |= known.startswith(f"{root / top}")
        if top in built_packages and top != name:
            is_free = True
            importlib.import_module(top).__path__.append(str(root / top))  # for what its wheel leaves out
        if is_free and "." not in file.stem:
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(f"_user_{len(sys.modules)}_{top}", file)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    return module


@contextmanager
def importing_from(file: Path) -> Iterator[None]:
    """Sets up sys.path and torch's seed for running the file at an absolute path. Any error becomes a UsageError."""
    _search_first(str(import_name(file)[0]))
    sys.path += [each for each in dict.fromkeys(map(str, (file.parent, Path.cwd()))) if each not in sys.path]
    shown = os.path.relpath(file) if file.is_relative_to(Path.cwd()) else str(file)
    try:
        with loading(shown):
            _seed_torch()
            yield
    except (Exception, SystemExit) as error:
        raise cannot_load(shown, error) from error


def _import_module(name: str) -> ModuleType:
    _search_first(str(Path.cwd()))
    try:
        with loading(name):
            _seed_torch()
            return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise NoSuchFunction(f"there is no module {name}; a file is named as FILE.py:FUNCTION") from None
        raise cannot_load(name, error) from None


def _seed_torch() -> None:
    """Seeds torch, so that an `nn.Module` which a file builds on import has the same weights in every worker."""
    import torch

    torch.manual_seed(0)


def _search_first(folder: str) -> None:
    """Puts a folder first on sys.path, and unloads the modules of earlier folders that it shadows.

    Two folders may each hold a `kernel.py`, and a file must get the one beside it.
    """
    for name, module in list(sys.modules.items()):
        top, file = name.partition(".")[0], vars(module).get("__file__") if isinstance(module, ModuleType) else None
        elsewhere = file and any(file.startswith(f"{root}{os.sep}{top}") for root in _roots if root != folder)
        if elsewhere and top != "kbench" and (found := PathFinder.find_spec(top, [folder])) and found.origin:
            del sys.modules[name]
    sys.path.insert(0, folder)
    _roots.append(folder)


def distrust_bytecode() -> None:
    """Makes Python ignore the cached bytecode of a user's file unless it was written after the file's last change.

    Python's own check goes by the file's size and whole seconds, so it would miss a quick edit of `+` to `-`.
    """
    path_stats = SourceFileLoader.path_stats

    def checked_stats(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
        # After an OSError here, such as that there is no bytecode, the loader neither reads nor writes any.
        is_users = not (is_library(path) or is_kbench(path))
        if is_users and os.stat(path).st_ctime_ns >= os.stat(cache_from_source(path)).st_mtime_ns:  # noqa: PTH116
            raise OSError("the bytecode is older than its source")
        return path_stats(loader, path)

    SourceFileLoader.path_stats = checked_stats  # type: ignore[method-assign, assignment]
