"""Unpacks the solutions of deepreinforce-ai/CUDA-L1 that need no C++ build, with their problems, as KernelBench files.

    python -m benchmarks.solutions.cuda_l1 optimized_cuda_code/codes/h100.json FOLDER

They call torch, and gain from CUDA graphs, streams, buffers and flags, so they test what a judge takes to be fair.
It writes levels 1 and 2 to FOLDER/runs and FOLDER/KernelBench.
"""

import json
import sys
from pathlib import Path


def main(file: str, folder: str) -> None:
    tasks = json.loads(Path(file).read_text())
    for level in "12":
        for task in tasks[level]:
            number, source = task["task_id"], task["custom_code"]
            if source and "cpp_extension" not in source:
                files = {
                    f"runs/level_{level}_problem_{number}_sample_0_kernel.py": source,
                    f"KernelBench/level{level}/{number}_level{level}.py": task["ref_code"],
                }
                for name, text in files.items():
                    (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                    path.write_text(text)


if __name__ == "__main__":
    main(*sys.argv[1:])
