"""The program that calls KernelBench's own code, in a process of its own: `kernelbench_worker.py REQUEST.json`.

It imports nothing of kbench. KernelBench's `src` must be on PYTHONPATH.
"""

import fcntl
import json
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

# KernelBench imports these to query models. Leaving them out only shortens its start.
sys.modules.update({name: MagicMock() for name in ("dotenv", "litellm", "openai")})

# The defaults of KernelBench's scripts/eval_from_generations.py.
_SETTINGS = {"num_correct_trials": 5, "num_perf_trials": 100}


def evaluate(problem: str, source: str, backend: str, build_dir: str, device: str, lock: str | None) -> dict[str, Any]:
    """Returns the fields of a `Judgement`. It times the solution only if it has a `lock` file to take turns by."""
    import torch

    harness = import_module("kernelbench.eval")
    torch.cuda.synchronize(device)
    if lock:
        fcntl.flock(os.open(lock, os.O_CREAT), fcntl.LOCK_EX)
    settings = _SETTINGS | {"backend": backend, "build_dir": build_dir, "measure_performance": bool(lock)}
    try:
        result = harness.eval_kernel_against_ref(problem, source, device=torch.device(device), **settings)
    except Exception as error:  # its scripts count this as incorrect
        return {"correct": False, "reason": repr(error)}
    if result is None:
        return {"correct": False, "reason": "it gave no result"}
    is_timed = result.runtime > 0 and result.ref_runtime > 0
    said = (result.metadata.get(each) for each in ("compilation_error", "runtime_error", "correctness_issue"))
    return {
        "correct": result.correctness,
        "speedup": result.ref_runtime / result.runtime if is_timed else None,
        "reason": " ".join(str(each) for each in said if each),
    }


def build(work: list[list[int]], config: dict[str, Any]) -> list[bool | None]:
    """Fills the build cache in parallel, and returns whether each sample compiled."""
    return list(import_module("kernelbench.compile").batch_compile(work, config))


if __name__ == "__main__":
    file = Path(sys.argv[1])
    request = json.loads(file.read_text())
    answer = build(**request) if "work" in request else evaluate(**request)
    file.with_name("answer.json").write_text(json.dumps(answer))
    os._exit(0)  # a solution may have left a thread running
