"""Finds the tables that a selection names: kbench's, the user's and torch's."""

import importlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..loading.importing import import_file
from ..loading.paths import files_in_folder, may_be_table
from ..model.builtin import builtin_tables
from ..model.errors import UsageError, one_of
from ..model.op import Op, Table
from ..model.selection import TORCH_PREFIX, Selection
from .problem_sets import problems_at

OPINFO_MODULE = "torch.testing._internal.common_methods_invocations"


@dataclass(frozen=True)
class BuiltInTable(Table):
    @property
    def file(self) -> Path | None:
        return builtin_tables().get(self.op)

    def load(self) -> Op:
        op: Op = importlib.import_module(f"kbench.cases.{self.op}").OP
        return op


@dataclass(frozen=True)
class UserTable(Table):
    path: Path

    is_users = True

    @property
    def file(self) -> Path:
        return self.path

    def load(self) -> Op:
        return _declared_in(self.path)[self.op]


@dataclass(frozen=True)
class OpInfoTable(Table):
    can_take_judge = False

    def load(self) -> Op:
        from .opinfo.samples import make_table

        return make_table(self.op.removeprefix(TORCH_PREFIX))


def select_tables(selection: Selection) -> list[Table]:
    """Imports the user's tables. With no operator named, it is theirs that run."""
    users = user_tables(selection.cases)
    known: dict[str, Table] = {**{name: BuiltInTable(name) for name in builtin_tables()}, **users}
    named = selection.ops or [*users, *filter(None, (each.op for each in selection.impls))] or known
    names = dict.fromkeys(name if name.startswith(TORCH_PREFIX) else one_of("operator", name, known) for name in named)
    if not selection.ops and len(names) > 1 and any(each.function and not each.op for each in selection.impls):
        raise UsageError(f"--impl needs its operator, as in: kbench run {next(iter(names))} --impl ...")
    return [known.get(name) or OpInfoTable(name) for name in names]


def user_tables(paths: Iterable[str]) -> dict[str, Table]:
    """Imports the user's tables. In a folder, files without an operator are passed over."""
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
    """An operator that one file imports from another is declared once. Problems and solutions are not run for it."""
    tables: dict[int, UserTable] = {}
    for file in filter(may_be_table, files_in_folder(folder)) if beside_problems else files_in_folder(folder):
        try:
            declared = _declared_in(file)
        except UsageError as error:
            raise UsageError(f"{error}; --cases imports each file of {folder} whose name has no _ in front") from None
        for name, op in declared.items():
            tables.setdefault(id(op), UserTable(name, file))
    return list(tables.values())


@cache
def _declared_in(file: Path) -> dict[str, Op]:
    found: dict[str, Op] = {}
    for variable, op in vars(import_file(file)).items():
        if isinstance(op, Op) and not variable.startswith("_"):
            name = op.name or (file.stem if variable == "OP" else variable.lower())
            if found.setdefault(name, op) is not op:
                raise UsageError(f"{file} declares the operator {name} twice")
    return found
