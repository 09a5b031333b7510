"""Runs KernelBench's own harness from a checkout, the way its scripts/eval_from_generations.py does."""

import argparse
import json
import os
import runpy
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from .judgement import Judgement

_WORKER = Path(__file__).with_name("kernelbench_worker.py")
_TIMEOUT_S = 300  # for one solution, as in its README
_BUILD_TIMEOUT_S = 3600  # its clock for a build starts when that is queued, so a short limit would restart builds


def checkout(text: str) -> Path:
    """Parses the argument of --kernelbench."""
    if not Path(text, "src/kernelbench/eval.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} is no checkout of KernelBench: it lacks src/kernelbench/eval.py")
    return Path(text).resolve()


def static_findings(root: Path, source: str) -> tuple[list[str], list[str]]:
    """Returns the errors and the warnings of KernelBench's static checker.

    Its check that a solution has a kernel at all is left out, since any unused kernel satisfies that.
    """
    checker = runpy.run_path(str(root / "src/kernelbench/kernel_static_checker.py"))
    _, errors, warnings = checker["validate_kernel_static"](source, backend="", precision="fp32")
    return sorted(errors), sorted(warnings)


class KernelBench:
    """KernelBench's harness on one GPU. Each solution gets a fresh process.

    Several threads may call `judge`. The processes then start together, and take turns on the GPU if they are timed.
    """

    def __init__(self, root: Path, folder: Path, device: str, is_timed: bool = True) -> None:
        import torch

        self._folder, self._device = folder, device
        self._lock = str(folder / "kernelbench.lock") if is_timed else None
        self._builds: dict[str, Path] = {}  # by source
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, [str(root / "src"), os.environ.get("PYTHONPATH")])),
            "TORCH_CUDA_ARCH_LIST": "{}.{}".format(*torch.cuda.get_device_capability(self._device)),
        }
        # A missing dependency would otherwise read as the rejection of every solution.
        self._build([], 1)

    def build_ahead(self, sources: Sequence[str]) -> None:
        """Compiles CUDA solutions on every core, as `build_cache=True` does. That cache holds nothing for Triton."""
        self._build([each for each in sources if _backend(each) == "cuda"], len(os.sched_getaffinity(0)))

    def judge(self, problem: Path, source: str) -> Judgement:
        build = self._builds.get(source) or mkdtemp(dir=self._folder)
        request = {"problem": problem.read_text(), "source": source, "backend": _backend(source)}
        where = {"build_dir": str(build), "device": self._device, "lock": self._lock}
        answer, _ = self._ask(request | where, _TIMEOUT_S)
        return Judgement(**answer) if answer else Judgement(False, reason="its process ended or hung with no result")

    def _build(self, sources: Sequence[str], workers: int) -> None:
        run = Path(mkdtemp(dir=self._folder))
        for sample, source in enumerate(sources):
            (run / f"level_1_problem_1_sample_{sample}_kernel.py").write_text(source)
            self._builds[source] = run / "1" / str(sample)
        config = {
            **dict.fromkeys(("runs_dir", "kernel_eval_build_dir"), str(run.parent)),
            "run_name": run.name,
            "level": 1,
            "gpu_arch": [],  # so that TORCH_CUDA_ARCH_LIST stays this GPU's alone
            "num_cpu_workers": workers,
            "timeout": _BUILD_TIMEOUT_S,
            "verbose": False,
        }
        answer, log = self._ask({"work": [[1, i] for i in range(len(sources))], "config": config}, _BUILD_TIMEOUT_S)
        if answer is None:
            sys.exit(f"KernelBench's harness does not run: {log.strip().rpartition(os.linesep)[2]}")

    def _ask(self, request: dict[str, Any], timeout_s: float) -> tuple[Any, str]:
        """Runs the worker, and returns its answer or None, with all that it printed."""
        folder = Path(mkdtemp(dir=self._folder))
        file, answer, log = folder / "request.json", folder / "answer.json", folder / "log"
        file.write_text(json.dumps(request))
        command = [sys.executable, str(_WORKER), str(file)]
        with (
            log.open("w") as out,
            subprocess.Popen(command, env=self._environment, stdout=out, stderr=out, start_new_session=True) as worker,
        ):
            try:
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(timeout_s)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(worker.pid, signal.SIGKILL)
        return json.loads(answer.read_text()) if answer.exists() else None, log.read_text(errors="replace")


def _backend(source: str) -> str:
    """Returns KernelBench's name for a solution's language. It loads Triton from a file, and the rest with `exec`."""
    return "triton" if "triton.jit" in source else "cuda"
