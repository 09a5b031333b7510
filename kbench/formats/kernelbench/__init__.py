"""KernelBench's problems and solutions. Finding them needs no torch, so what does is imported when it is used."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...loading.paths import content_of, may_be_table
from ...model.errors import UsageError
from ...model.op import Op
from ..problems import Problem, Solution, require_nvcc


def is_problem(file: Path, or_solution: bool = True) -> bool:
    defined = set(
        re.findall(rb"(?m)^(?:\xef\xbb\xbf)?(?:class |def )?(Model|ModelNew|get_inputs) *[(:=]", content_of(file))
    )
    if may_be_table(file):
        return False
    return {b"Model", b"get_inputs"} <= defined and (or_solution or b"ModelNew" not in defined)


class KernelBenchProblem(Problem):
    def load(self) -> Op:
        from .table import make_op

        return make_op(self.path)

    def solved_by(self, name: str, file: Path, problems: int) -> Solution:
        if file.suffix != ".py":
            raise UsageError(f"{self.path} is a KernelBench problem, so its solution is a .py file, unlike {file}")
        return KernelBenchSolution(self, name, file, problems)


class KernelBenchSolution(Solution):
    def require_runnable(self, device: str) -> None:
        if re.search(rb"cuda_sources *= *(?!None)", self.path.read_bytes()):
            require_nvcc(device)

    def load(self) -> Callable[..., Any]:
        from .models import solution_of

        self.use_own_build_folder()
        return solution_of(self.table.path, self.path)
