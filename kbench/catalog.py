"""Finds the case tables: ours, a user's, and torch's. Listing ours imports nothing; loading one imports torch."""

import importlib.util
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from . import cases
from .errors import UsageError
from .layouts import Shape
from .spec import Case, Op

TORCH_PREFIX = "torch:"


class Table(NamedTuple):
    op: str
    file: Path | None  # None for a torch operator
    own: bool = False  # it is the user's


def tables(folders: Iterable[str | Path] = cases.__path__) -> dict[str, Table]:
    """Ours: each file declares one operator as `OP`."""
    files = (path for folder in folders for path in Path(folder).glob("[!_.]*.py"))
    return dict(sorted((path.stem, Table(path.stem, path)) for path in files))


def own_tables(paths: Iterable[str]) -> dict[str, Table]:
    """Imports the user's files. In a folder, those without an operator are passed over."""
    found: dict[str, Table] = {}
    for path in map(Path, paths):
        files = sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]
        declared = [
            Table(name, file, own=True)
            for file in files
            if file == path or _may_declare(file)
            for name in _declared_in(file)
        ]
        if not declared:
            raise UsageError(f"{path} declares no operator; it needs OP = Op(reference=..., sweeps=[...])")
        for table in declared:
            if load(found.setdefault(table.op, table)) is not load(table):
                raise UsageError(f"both {found[table.op].file} and {table.file} declare the operator {table.op}")
    return found


def _may_declare(file: Path) -> bool:
    """A folder may hold scripts too, which must not be run."""
    return file.is_file() and b"kbench" in (text := file.read_bytes()) and b"Op(" in text


@cache
def _declared_in(file: Path) -> dict[str, Op]:
    from .own.loading import import_file

    found: dict[str, Op] = {}
    for variable, op in vars(import_file(file)).items():
        if isinstance(op, Op) and not variable.startswith("_"):
            name = op.name or (file.stem if variable == "OP" else variable.lower())
            if found.setdefault(name, op) is not op:
                raise UsageError(f"{file} declares the operator {name} twice")
    return found


@cache
def load(table: Table) -> Op:
    if table.file is None:
        from .own.opinfo import make_table

        return make_table(table.op.removeprefix(TORCH_PREFIX))
    if table.own:
        return _declared_in(table.file)[table.op]
    name = f"{cases.__name__}.{table.op}"
    module = sys.modules.get(name)
    if module is None or module.__file__ != str(table.file):
        spec = importlib.util.spec_from_file_location(name, table.file)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    op: Op = module.OP
    return op


def cases_of(table: Table, extra_shapes: Sequence[Shape]) -> dict[str, Case]:
    op = load(table)
    try:
        return op.cases(extra_shapes)
    except Exception as error:
        if not table.own:
            raise
        from .own.blame import cannot_load

        raise cannot_load(f"the cases of {table.op}", error) from None
