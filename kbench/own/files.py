"""The files that a user's kernels and tables are made of, found without running any of them."""

import ast
import importlib.util
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from .blame import is_library
from .loading import import_name

if TYPE_CHECKING:
    from ..selection import Selection

NATIVE = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp", ".ptx")

_DEEPEST = 3  # folders below a module in which its C++ and CUDA are looked for
_NOT_SOURCE = ("build", "node_modules", "site-packages", "__pycache__")
_LONGEST_PATH = 200


class OwnFiles(NamedTuple):
    code: set[Path]
    data: set[Path]  # other files that the code names by a relative path
    roots: set[Path]  # where its modules are imported from


def own_files(selection: "Selection") -> OwnFiles:
    """Follows every import statement, those inside functions too. Installed libraries are left out."""
    found, here = OwnFiles(set(), set(), set()), Path.cwd()
    waiting = [Path(each.source) for each in selection.impls if each.is_file]
    for each in selection.impls:
        if not each.is_file:
            waiting += _files_of(each.source, [here, *_installed_at(each.source)], found)
    for path in map(Path, selection.cases):
        waiting += path.glob("[!_.]*.py") if path.is_dir() else [path]
    while waiting:
        file = Path(os.path.abspath(waiting.pop()))  # noqa: PTH100 - a link keeps its neighbours
        if file not in found.code:
            found.code.add(file)
            waiting += _needs_of(file, here, found) if file.suffix == ".py" else []
    for folder in {each.parent for each in found.code if each.suffix == ".py"}:
        found.code.update(_native_sources(folder))
    return found


def _needs_of(file: Path, here: Path, found: OwnFiles) -> Iterator[Path]:
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (OSError, SyntaxError, ValueError, RecursionError):  # importing it will say so
        return
    root, name = import_name(file)
    yield from _files_of(name, [root], found)  # the packages around it
    folders = [root, file.parent, here, root.parent]
    for text in {each.value for each in nodes if isinstance(each, ast.Constant) and isinstance(each.value, str)}:
        if 0 < len(text) < _LONGEST_PATH and not text.startswith("/"):
            for path in (Path(os.path.normpath(start / text)) for start in (file.parent, here, root.parent)):
                if os.path.isdir(path):  # noqa: PTH112 - these never raise
                    folders.append(path)  # it may be put on sys.path
                elif os.path.isfile(path):  # noqa: PTH113
                    yield from [path] * (path.suffix in (".py", *NATIVE))
                    found.data.add(path)
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            start, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            for module in (f"{start}.{each.name}".strip(".") for each in node.names):
                places = file.parents[level - 1 : level] if level else [*folders, *_installed_at(module, own_only=True)]
                yield from _files_of(module, places, found, is_absolute=not level)


def _files_of(module: str, folders: Sequence[Path], found: OwnFiles, is_absolute: bool = True) -> list[Path]:
    """The module's file and those of its packages. The name may go on past the module, to something in it."""
    parts = module.split(".")
    if is_absolute and parts[0] == "kbench":
        return []
    for folder in folders:
        stems = [folder.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)]
        candidates = (each for stem in stems for each in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")))
        if files := list(filter(os.path.isfile, candidates)):
            found.roots.update([folder] * is_absolute)
            return files
    return []


def _installed_at(module: str, own_only: bool = False) -> list[Path]:
    """The folder that Python would import it from, as an editable install or PYTHONPATH has it."""
    with suppress(ImportError, ValueError, AttributeError):
        spec = importlib.util.find_spec(module.partition(".")[0])  # imports nothing
        places = spec and (spec.submodule_search_locations or [str(spec.origin)] * spec.has_location)
        return [Path(each).parent for each in places or () if not (own_only and is_library(each))]
    return []


def _native_sources(folder: Path) -> Iterator[Path]:
    for parent, below, names in os.walk(folder):
        is_last = len(Path(parent).parts) - len(folder.parts) >= _DEEPEST
        below[:] = [each for each in below if not (is_last or each.startswith(".") or each in _NOT_SOURCE)]
        if "pyvenv.cfg" in names or "conda-meta" in below:
            below.clear()
        yield from (path for name in names if name.endswith(NATIVE) and (path := Path(parent, name)).is_file())
