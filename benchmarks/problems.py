"""Judges problems against solutions that are right: each reference itself, or torch.compile of a KernelBench model.

    python -m benchmarks.problems KernelBench/level1 flashinfer-trace [--compiled] [--small] [--every N]

No row may fail. `--small` cuts a KernelBench problem down to sizes that a CPU takes, and keeps a definition's four
smallest workloads.
"""

import argparse
import json
import math
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

import kbench
from kbench.formats.kernelbench.files import run_problem, sizes_in
from kbench.formats.problem_sets import problems_at
from kbench.formats.problems import Problem
from kbench.formats.traces.definitions import read_definition

ITSELF = "class ModelNew(Model):\n    pass\n"
COMPILED = "import torch\n\n\nclass ModelNew(Model):\n    forward = torch.compile(Model.forward)\n"

_MAX_ELEMENTS, _MAX_FLOPS = 2**22, 2**30  # what a CPU checks in a few seconds
_MIN_SIZE = 16


def smaller_sizes(path: Path) -> dict[str, Any]:
    """Returns reduced sizes for a KernelBench problem: the first that are small enough, or else the smallest."""
    stated = sizes_in(run_problem(path, ()))
    best = {"batch_size": 2} if "batch_size" in stated else {}  # for a model that does not run without storage
    for sizes in _ever_smaller(stated):
        problem = run_problem(path, tuple(sizes.items()))
        try:
            with torch.device("meta"), FlopCounterMode(display=False) as counter:
                model, inputs = problem.Model(*problem.get_init_inputs()), problem.get_inputs()
                tensors = [*model.parameters(), *inputs, model(*inputs)]
        except Exception:
            continue
        best, largest = sizes, max(each.numel() for each in tensors if torch.is_tensor(each))
        if largest <= _MAX_ELEMENTS and counter.get_total_flops() <= _MAX_FLOPS:
            break
    return best


def _ever_smaller(stated: dict[str, Any]) -> Iterator[dict[str, Any]]:
    lengths = {name: each for name, each in stated.items() if type(each) is int and each > _MIN_SIZE}
    shapes = {name: each for name, each in stated.items() if name == "input_shape"}
    for divisor in (1, 2, 4, 8, 16, 64, 256):
        sizes: dict[str, Any] = {name: max(each // divisor, _MIN_SIZE) for name, each in lengths.items()}
        sizes |= {name: tuple(max(x // divisor, min(x, _MIN_SIZE)) for x in each) for name, each in shapes.items()}
        for batch in ({}, {"batch_size": 2}) if "batch_size" in stated else ({},):
            yield {name: each for name, each in (sizes | batch).items() if each != stated[name]}


def model_options(problem: Problem, folder: Path, is_compiled: bool, is_small: bool) -> dict[str, Any]:
    (solution := folder / "right.py").write_text(COMPILED if is_compiled else ITSELF)
    return {"impl": solution, "set": smaller_sizes(problem.path) if is_small else {}}


def definition_options(problem: Problem, folder: Path, is_small: bool) -> dict[str, Any] | None:
    """Returns the options for running a definition against its own reference, or None if it has no workload."""
    definition, cases = read_definition(problem.path), problem.load().cases()
    spec = {"languages": ["pytorch"], "entry_point": "main.py::run", "destination_passing_style": False}
    sources = [{"path": "main.py", "content": definition.reference}]
    (solution := folder / "right.json").write_text(
        json.dumps({"definition": problem.op, "spec": spec, "sources": sources})
    )

    def elements(name: str) -> int:
        sizes = definition.sizes(cases[name].point)
        return sum(math.prod(each.sized(sizes)) for each in definition.inputs.values())

    return {"impl": solution, "k": sorted(cases, key=elements)[:4] if is_small else []} if cases else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", type=Path)
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--timed", action="store_true")
    parser.add_argument("--every", type=int, default=1, help="take one problem in so many")
    parser.add_argument("--first", type=int, default=0, help="and begin with this one")
    given = parser.parse_args()

    counts: Counter[str] = Counter()
    problems = [each for path in given.problems for each in problems_at(path)][given.first :: given.every]
    with TemporaryDirectory() as folder, kbench.Session() as session:
        for problem in problems:
            began, options = time.monotonic(), None
            if problem.path.suffix == ".py":
                options = model_options(problem, Path(folder), given.compiled, given.small)
            elif not (options := definition_options(problem, Path(folder), given.small)):
                counts["no workload"] += 1
                continue
            rows = session.run(cases=problem.path, no_time=not given.timed, **options)
            verdict = next(each for each in ("fail", "error", "pass", "skip") if each in set(rows.status))
            counts[verdict] += 1
            print(f"{verdict:5} {time.monotonic() - began:5.1f} s  margin {rows.margin.max():5.2f}  {problem.op}")
            for row in rows[rows.status != "pass"].itertuples():
                print(f"      {row.status} {row.case!s}: {row.detail!s}")
            sys.stdout.flush()
    print(f"{len(problems)} problems: {dict(counts)}")
    return int(bool(counts["fail"] or counts["error"]))


if __name__ == "__main__":
    sys.exit(main())
