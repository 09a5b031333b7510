"""The JSON format of SOL-ExecBench and FlashInfer Trace: a definition, its workloads, and solutions.

In: those files. Out: an `Op` for a definition, with a case for each workload, and a function to call for a solution.
Reading and pairing the files needs no torch, so the modules that do need it are imported only on loading.
"""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...model.errors import UsageError, unknown
from ...model.op import Op
from ...model.outcome import Cause
from ...model.stops import Skipped
from ..problem_format import Match, ProblemFormat, ProblemIndex
from ..problems import Problem, Solution, as_name, require_nvcc
from .building import build, cutlass_folder
from .definitions import is_definition, read_definition
from .pairing import match_solution
from .solutions import NATIVE_LANGUAGES, PYTHON_LANGUAGES, TORCH_BINDING, TVM_FFI_BINDING, read_solution
from .workloads import Blob, read_workloads, workload_files


class TraceProblem(Problem):
    """A definition's JSON file, together with its files of workloads."""

    def load(self) -> Op:
        from .table import make_op

        return make_op(self.path)

    @property
    def why_empty(self) -> str:
        return f"{self.op} has no workload, in a workload.jsonl beside it or under workloads in its trace folder"

    def files(self) -> list[Path]:
        return [self.path, *workload_files(self.path, read_definition(self.path).name)]

    def data_files(self) -> list[Path]:
        workloads = read_workloads(self.path, read_definition(self.path))
        blobs = {x for each in workloads for x in each.inputs.values() if isinstance(x, Blob) and x.path[:1] != "/"}
        return list(filter(None, map(Blob.find, blobs)))

    def solved_by(self, name: str, file: Path, problems: int) -> Solution:
        if file.suffix != TraceFormat.suffix:
            raise UsageError(f"{self.path} is a definition, so its solution is a .json file or FILE.py:FUNCTION")
        return TraceSolution(self, name, file, problems)


class TraceSolution(Solution):
    """A solution's JSON file, which holds its sources in Python or C++."""

    def require_runnable(self, device: str) -> None:
        solution = read_solution(self.path)
        known = (*PYTHON_LANGUAGES, *NATIVE_LANGUAGES)
        for language in solution.languages:
            if language not in known:
                raise Skipped(Cause.UNSUPPORTED, str(unknown("language", language, known)))
        if solution.is_native and solution.binding not in (TORCH_BINDING, TVM_FFI_BINDING):
            raise Skipped(Cause.UNSUPPORTED, f"kbench builds no solution with the binding {solution.binding[:40]}")
        if solution.uses_cuda:
            require_nvcc(device)
        if solution.is_native and solution.binding == TVM_FFI_BINDING and not importlib.util.find_spec("tvm_ffi"):
            needs = "needs apache-tvm-ffi, which is in kbench's extra `traces`: pip install apache-tvm-ffi"
            raise Skipped(Cause.UNSUPPORTED, f"its binding {TVM_FFI_BINDING} {needs}")
        if "cutlass" in solution.languages and not (cutlass_folder() / "include").is_dir():
            raise Skipped(Cause.UNSUPPORTED, f"it needs CUTLASS, which is not in {cutlass_folder()}; set CUTLASS_DIR")

    def load(self) -> Callable[..., Any]:
        from .table import as_kernel

        solution = read_solution(self.path)
        function = build(solution, self.use_own_build_folder())
        return as_kernel(read_definition(self.table.path), function, solution)


class TraceFormat(ProblemFormat):
    """Recognises definitions and solutions by their fields, and broken ones by their paths."""

    suffix = ".json"
    problem_type = TraceProblem

    def is_problem(self, file: Path) -> bool:
        return is_definition(file)

    def read_problem(self, file: Path) -> Problem:
        return TraceProblem(as_name(read_definition(file).name), file)

    def match(self, file: Path, problems: ProblemIndex) -> Match:
        return match_solution(file, problems)

    def check_solution(self, file: Path) -> None:
        read_solution(file)
