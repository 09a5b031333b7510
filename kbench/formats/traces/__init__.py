"""The JSON of SOL-ExecBench and FlashInfer Trace. Reading it needs no torch, so what does is imported when used."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...model.errors import UsageError, unknown
from ...model.op import Op
from ...model.outcome import Cause
from ...model.stops import Skipped
from ..problems import Problem, Solution, require_nvcc
from .building import build, cutlass_folder
from .definitions import read_definition
from .solutions import NATIVE, PYTHON, TORCH, TVM_FFI, read_solution
from .workloads import Blob, read_workloads, workload_files


class TraceProblem(Problem):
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
        if file.suffix != ".json":
            raise UsageError(f"{self.path} is a definition, so its solution is a .json file or FILE.py:FUNCTION")
        return TraceSolution(self, name, file, problems)


class TraceSolution(Solution):
    def require_runnable(self, device: str) -> None:
        solution = read_solution(self.path)
        for language in (each for each in solution.languages if each not in (*PYTHON, *NATIVE)):
            raise Skipped(Cause.UNSUPPORTED, str(unknown("language", language, (*PYTHON, *NATIVE))))
        if solution.is_native and solution.binding not in (TORCH, TVM_FFI):
            raise Skipped(Cause.UNSUPPORTED, f"kbench builds no solution with the binding {solution.binding[:40]}")
        if solution.uses_cuda:
            require_nvcc(device)
        if "cutlass" in solution.languages and not (cutlass_folder() / "include").is_dir():
            raise Skipped(Cause.UNSUPPORTED, f"it needs CUTLASS, which is not in {cutlass_folder()}; set CUTLASS_DIR")

    def load(self) -> Callable[..., Any]:
        from .table import as_kernel

        solution = read_solution(self.path)
        function = build(solution, self.use_own_build_folder())
        return as_kernel(read_definition(self.table.path), function, solution)
