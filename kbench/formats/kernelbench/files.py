"""Runs the file of a problem or a solution, with other sizes than it states."""

import ast
import os
import sys
from collections.abc import Mapping
from contextlib import nullcontext
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ...loading.importing import importing_from
from ...model.errors import UsageError
from ...model.outcome import Cause, Stage
from ...model.stops import Skipped
from .devices import OnDevice

Sizes = tuple[tuple[str, Any], ...]  # those that --set replaces

_AS_GIVEN = "__as_given__"


@cache
def run_problem(path: Path, sizes: Sizes) -> ModuleType:
    """Raises Skipped if it needs a package that is not installed."""
    try:
        problem = run_file(path, sizes, {})
    except UsageError as error:
        if isinstance(missing := error.__cause__, ModuleNotFoundError):
            lack = f"the problem imports {missing.name}, which is not installed"
            raise Skipped(Cause.UNSUPPORTED, lack, stage=Stage.INPUTS) from None
        raise
    if not hasattr(problem, "get_init_inputs"):
        raise UsageError(f"{path} has Model and get_inputs, and lacks get_init_inputs")
    return problem


@cache
def run_solution(problem: Path, path: Path, sizes: Sizes) -> ModuleType:
    """Runs a solution's file with its problem's global names predefined, as KernelBench's `cuda` backend does."""
    inherited = {name: each for name, each in vars(run_problem(problem, sizes)).items() if not name.startswith("__")}
    inherited.pop("ModelNew", None)
    solution = run_file(path, sizes, inherited)
    if not callable(getattr(solution, "ModelNew", None)):
        raise UsageError(f"{path} defines no class ModelNew")
    return solution


def run_file(path: Path, sizes: Sizes, names: Mapping[str, Any]) -> ModuleType:
    def as_given(stated: object, name: str) -> Any:
        given = dict(sizes)[name]
        return list(given) if isinstance(stated, list) and isinstance(given, tuple) else given

    file = os.path.abspath(path)  # noqa: PTH100 - a link keeps its neighbours
    module = ModuleType(f"_kernelbench_{len(sys.modules)}")
    sys.modules[module.__name__] = module
    vars(module).update(names, __file__=file, **{_AS_GIVEN: as_given})
    with importing_from(Path(file)), nullcontext() if torch.cuda.is_available() else OnDevice("cpu"):
        SourceFileLoader(module.__name__, file).get_code(module.__name__)  # so that it counts as loaded
        tree = ast.parse(path.read_bytes(), file)
        tree.body = [each for statement in tree.body for each in (statement, *_replacements(statement, dict(sizes)))]
        exec(compile(tree, file, "exec"), vars(module))
    return module


def _replacements(statement: ast.stmt, sizes: Mapping[str, Any]) -> list[ast.stmt]:
    """Each size is replaced as soon as it is assigned, so that whatever is derived from it follows."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return []
    assigned = {x.id for x in ast.walk(statement) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    lines = [f"{name} = {_AS_GIVEN}({name}, {name!r})" for name in sizes if name in assigned]
    return ast.parse("\n".join(lines)).body


def sizes_in(problem: ModuleType) -> dict[str, Any]:
    """What --set may replace. A list becomes a tuple, as it would if it were set."""

    def is_size(value: object) -> bool:
        is_shape = isinstance(value, tuple | list) and all(isinstance(each, int) for each in value)
        return is_shape or isinstance(value, int | float | str)

    public = ((name, each) for name, each in vars(problem).items() if name[0] != "_" and name != "dtype")
    return {name: tuple(each) if isinstance(each, list) else each for name, each in public if is_size(each)}
