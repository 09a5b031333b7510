"""Checks that `kbench inspect` reports the kernels that a GPU really loads for each case, with the same figures.

python -m benchmarks.registers [OP...] [--suite NAME]
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from triton.runtime.jit import JITFunction

from kbench.calls.inputs import make_inputs
from kbench.formats.tables import BuiltInTable
from kbench.kernels._shared import fast_path
from kbench.model.backends import builtin_tables
from kbench.results.kernels import parse_kernels
from kbench.results.reader import load_results
from kbench.results.schema import Row
from kbench.spec import Case, Op


def inspect(arguments: Sequence[str]) -> Sequence[Row]:
    target = "sm_{}{}".format(*torch.cuda.get_device_capability())
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out.csv")
        command = [sys.executable, "-m", "kbench", "inspect", *arguments, "--target", target, "--out", str(out)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return load_results(out).rows


def loaded_by(op: Op, case: Case) -> list[Any]:
    """Runs a case on the GPU, and returns the compiled kernels that it launched, each once."""
    assert op.kernel
    launched, original = [], JITFunction.run

    def run(*args: Any, **kwargs: Any) -> Any:
        launched.append(original(*args, **kwargs))
        return launched[-1]

    inputs = make_inputs(case, torch.device("cuda", 0), 0)
    fast_path.forget()
    with mock.patch.object(JITFunction, "run", run):
        op.kernel(*inputs.args, **inputs.kwargs, backend="triton")
    return list(dict.fromkeys(launched))


def disagreements(rows: Sequence[Row]) -> list[str]:
    ops = {name: BuiltInTable(name).load() for name in builtin_tables()}
    cases = {name: op.cases() for name, op in ops.items()}
    found = []
    for row in (row for row in rows if not cases[row.op][row.case].backward):  # `loaded_by` runs only the forward
        kernels = loaded_by(ops[row.op], cases[row.op][row.case])
        loaded = [(x.name, x.n_regs, 4 * x.n_spills, x.metadata.shared) for x in kernels]
        said = [(x.name.partition("#")[0], x.registers, x.spills, x.shared) for x in parse_kernels(row.kernels)]
        if loaded != said:
            found.append(f"{row.op} {row.case}: the GPU has {loaded}, and inspect says {said}")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ops", nargs="*")
    parser.add_argument("--suite", default="default")
    given = parser.parse_args()
    rows = inspect([*given.ops, "--suite", given.suite])
    found = disagreements(rows)
    print(
        *found, f"{len(rows) - len(found):,} of {len(rows):,} cases agree on {torch.cuda.get_device_name()}", sep="\n"
    )
    return int(bool(found))


if __name__ == "__main__":
    raise SystemExit(main())
