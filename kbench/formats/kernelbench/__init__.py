"""KernelBench's format: a problem is a Python file with `Model` and `get_inputs`, and its solution has `ModelNew`.

In: those files. Out: an `Op` for a problem, and a function to call for a solution. Finding and pairing the files needs
no torch, so the modules that do need it are imported only on loading.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...loading.paths import content_of, may_be_table
from ...model.errors import UsageError
from ...model.op import Op
from ..problem_format import Match, ProblemFormat, ProblemIndex
from ..problems import Problem, Solution, as_name, require_nvcc
from .pairing import match_solution

# A top-level class, function or assignment, which may follow a UTF-8 byte order mark.
_DEFINED_NAME = re.compile(rb"(?m)^(?:\xef\xbb\xbf)?(?:class |def )?(Model|ModelNew|get_inputs) *[(:=]")


class KernelBenchProblem(Problem):
    """A Python file that defines `Model`, `get_inputs` and `get_init_inputs`."""

    def load(self) -> Op:
        from .table import make_op

        return make_op(self.path)

    def solved_by(self, name: str, file: Path, problems: int) -> Solution:
        if file.suffix != KernelBenchFormat.suffix:
            raise UsageError(f"{self.path} is a KernelBench problem, so its solution is a .py file, unlike {file}")
        return KernelBenchSolution(self, name, file, problems)


class KernelBenchSolution(Solution):
    """A Python file that defines `ModelNew`."""

    def require_runnable(self, device: str) -> None:
        if re.search(rb"cuda_sources *= *(?!None)", self.path.read_bytes()):
            require_nvcc(device)

    def load(self) -> Callable[..., Any]:
        from .models import load_solution

        self.use_own_build_folder()
        return load_solution(self.table.path, self.path)


class KernelBenchFormat(ProblemFormat):
    """Recognises KernelBench's files by the names that they define."""

    suffix = ".py"
    problem_type = KernelBenchProblem

    def is_problem(self, file: Path) -> bool:
        # Many solutions contain a copy of their problem.
        return _defines_problem(file) and b"ModelNew" not in _defined_names(file)

    def read_problem(self, file: Path) -> Problem | None:
        return KernelBenchProblem(as_name(file.stem), file) if _defines_problem(file) else None

    def match(self, file: Path, problems: ProblemIndex) -> Match:
        return match_solution(file, problems)


def _defines_problem(file: Path) -> bool:
    return {b"Model", b"get_inputs"} <= _defined_names(file) and not may_be_table(file)


def _defined_names(file: Path) -> set[bytes]:
    """Returns which of `Model`, `ModelNew` and `get_inputs` a file's text defines at its top level."""
    return set(_DEFINED_NAME.findall(content_of(file)))
