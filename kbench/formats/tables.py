"""Finds the tables that a selection names: kbench's, the user's and torch's."""

import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..loading.importing import import_file
from ..loading.paths import files_in_folder, may_be_table
from ..model.backends import builtin_tables
from ..model.errors import UsageError, one_of
from ..model.op import Op, Table
from ..model.selection import TORCH_PREFIX, Selection
from .problem_sets import problems_at


@dataclass(frozen=True)
class BuiltInTable(Table):
    """The table of one of kbench's own operators, in `kbench.cases`."""

    @property
    def file(self) -> Path | None:
        return builtin_tables().get(self.op)

    def load(self) -> Op:
        op: Op = importlib.import_module(f"kbench.cases.{self.op}").OP
        return op


@dataclass(frozen=True)
class UserTable(Table):
    """An `Op` that is declared in a Python file which `--cases` names."""

    path: Path

    is_users = True

    @property
    def file(self) -> Path:
        return self.path

    def load(self) -> Op:
        return _declared_in(self.path)[self.op]


@dataclass(frozen=True)
class OpInfoTable(Table):
    """The table of `torch:NAME`, which is generated from the samples in torch's own tests."""

    can_take_judge = False

    def load(self) -> Op:
        from .opinfo.samples import make_table

        return make_table(self.op.removeprefix(TORCH_PREFIX))


def select_tables(selection: Selection) -> list[Table]:
    """Returns the tables of the selected operators, importing the user's files to find theirs.

    If no operator is named, the user's own are selected, or else all of kbench's.
    """
    users = user_tables(selection.cases)
    known: dict[str, Table] = {**{name: BuiltInTable(name) for name in builtin_tables()}, **users}
    named = selection.ops or [*users, *filter(None, (each.op for each in selection.impls))] or known
    names = dict.fromkeys(name if name.startswith(TORCH_PREFIX) else one_of("operator", name, known) for name in named)
    if not selection.ops and len(names) > 1 and any(each.function and not each.op for each in selection.impls):
        raise UsageError(f"--impl needs its operator, as in: kbench run {next(iter(names))} --impl ...")
    return [known.get(name) or OpInfoTable(name) for name in names]


def user_tables(paths: Iterable[str]) -> dict[str, Table]:
    """Returns the tables and problems at the paths of `--cases`, by operator. Tables are imported, and problems not.

    Raises UsageError if a path declares no operator, or if two files declare the same one.
    """
    found: dict[str, Table] = {}
    for path in map(Path, paths):
        declared: list[Table] = [*problems_at(path)]
        if path.is_dir():
            declared += _tables_in_folder(path, beside_problems=bool(declared))
        elif not declared:
            declared += [UserTable(name, path) for name in _declared_in(path)]
        if not declared:
            raise UsageError(f"{path} declares no operator; it needs OP = Op(reference=..., sweeps=[...])")
        for table in declared:
            if (first := found.setdefault(table.op, table)) != table and first.load() is not table.load():
                raise UsageError(f"both {first.file} and {table.file} declare the operator {table.op}")
    return found


def _tables_in_folder(folder: Path, beside_problems: bool) -> list[UserTable]:
    """Imports a folder's files and returns their tables. An `Op` that one file imports from another counts once.

    If the folder also holds problems, only the files that look like tables are imported, so that no solution is run.
    """
    tables: dict[int, UserTable] = {}
    for file in files_in_folder(folder):
        if beside_problems and not may_be_table(file):
            continue
        try:
            declared = _declared_in(file)
        except UsageError as error:
            raise UsageError(f"{error}; --cases imports each file of {folder} whose name has no _ in front") from None
        for name, op in declared.items():
            tables.setdefault(id(op), UserTable(name, file))
    return list(tables.values())


@cache
def _declared_in(file: Path) -> dict[str, Op]:
    """Imports a file, and returns the `Op`s in its public variables by their operators' names."""
    found: dict[str, Op] = {}
    for variable, op in vars(import_file(file)).items():
        if isinstance(op, Op) and not variable.startswith("_"):
            name = op.name or (file.stem if variable == "OP" else variable.lower())
            if found.setdefault(name, op) is not op:
                raise UsageError(f"{file} declares the operator {name} twice")
    return found
