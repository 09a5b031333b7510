"""Runs the file of a problem or a solution as a module, with the sizes of `--set` in place of its own."""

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
from .modes import OnDevice

Sizes = tuple[tuple[str, Any], ...]  # the name and the new value of each global that --set replaces

_REPLACE_SIZE = "__replace_size__"  # a function that is injected into the module's globals


@cache
def run_problem(path: Path, sizes: Sizes) -> ModuleType:
    """Runs a problem's file and returns it as a module. Raises Skipped if it imports a package that is missing."""
    try:
        problem = _run_file(path, sizes, {})
    except UsageError as error:
        if isinstance(missing := error.__cause__, ModuleNotFoundError):
            reason = f"the problem imports {missing.name}, which is not installed"
            raise Skipped(Cause.UNSUPPORTED, reason, stage=Stage.INPUTS) from None
        raise
    if not hasattr(problem, "get_init_inputs"):
        raise UsageError(f"{path} has Model and get_inputs, and lacks get_init_inputs")
    return problem


@cache
def run_solution(problem: Path, path: Path, sizes: Sizes) -> ModuleType:
    """Runs a solution's file with its problem's global names predefined, as KernelBench's `cuda` backend does."""
    inherited = {name: each for name, each in vars(run_problem(problem, sizes)).items() if not name.startswith("__")}
    inherited.pop("ModelNew", None)
    solution = _run_file(path, sizes, inherited)
    if not callable(getattr(solution, "ModelNew", None)):
        raise UsageError(f"{path} defines no class ModelNew")
    return solution


def _run_file(path: Path, sizes: Sizes, names: Mapping[str, Any]) -> ModuleType:
    """Runs a file as a new module, with `names` predefined and `sizes` replaced. With no GPU, `cuda` means the CPU."""

    def replace_size(stated: object, name: str) -> Any:
        given = dict(sizes)[name]
        return list(given) if isinstance(stated, list) and isinstance(given, tuple) else given

    file = os.path.abspath(path)  # noqa: PTH100 - a link keeps its neighbours
    module = ModuleType(f"_kernelbench_{len(sys.modules)}")
    sys.modules[module.__name__] = module
    vars(module).update(names, __file__=file, **{_REPLACE_SIZE: replace_size})
    with importing_from(Path(file)), nullcontext() if torch.cuda.is_available() else OnDevice("cpu"):
        SourceFileLoader(module.__name__, file).get_code(module.__name__)  # so that it counts as loaded
        tree = ast.parse(path.read_bytes(), file)
        tree.body = [each for statement in tree.body for each in (statement, *_replacements(statement, dict(sizes)))]
        exec(compile(tree, file, "exec"), vars(module))
    return module


def _replacements(statement: ast.stmt, sizes: Mapping[str, Any]) -> list[ast.stmt]:
    """Returns the assignments to insert after a top-level statement, to replace the sizes that it assigns.

    A size is replaced at once, so that whatever the file derives from it follows.
    """
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return []
    assigned = {x.id for x in ast.walk(statement) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    lines = [f"{name} = {_REPLACE_SIZE}({name}, {name!r})" for name in sizes if name in assigned]
    return ast.parse("\n".join(lines)).body


def sizes_in(problem: ModuleType) -> dict[str, Any]:
    """Returns the globals of a problem that `--set` may replace: numbers, strings and shapes. Lists become tuples."""

    def is_size(value: object) -> bool:
        is_shape = isinstance(value, tuple | list) and all(isinstance(each, int) for each in value)
        return is_shape or isinstance(value, int | float | str)

    public = ((name, each) for name, each in vars(problem).items() if name[0] != "_" and name != "dtype")
    return {name: tuple(each) if isinstance(each, list) else each for name, each in public if is_size(each)}
