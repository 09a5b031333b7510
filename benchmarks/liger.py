"""Judges liger-kernel 0.8.5 as published, and then with a fault planted in each backward. Needs a GPU.

Exits 1 on a false alarm, a skip, or a fault that is missed.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import typer

import kbench

TABLE = Path(__file__).parents[1] / "examples" / "liger_cases.py"


class Fault(NamedTuple):
    what: str
    file: str
    before: str
    after: str


FAULTS = {
    "rms_norm": Fault(
        "the weight's partial sums are added in the input's dtype",
        "rms_norm.py",
        "dW = _dW.sum(dim=0).to(W.dtype)",
        "dW = sum(_dW.to(W.dtype).unbind())",
    ),
    "layer_norm": Fault("dx lacks the mean's term", "layer_norm.py", "(x_hat * c1 + c2)", "(x_hat * c1)"),
    "rope": Fault("the incoming dk is taken to be contiguous", "rope.py", "dk = dk.contiguous()", "pass"),
    "swiglu": Fault(
        "the gate's gradient is 1% too small",
        "swiglu.py",
        "da_row = dc_row * (silu_a",
        "da_row = 0.99 * dc_row * (silu_a",
    ),
    "cross_entropy": Fault(
        "the incoming gradient is ignored",
        "cross_entropy.py",
        "if torch.equal(grad_output, torch.tensor(1.0, device=grad_output.device)):",
        "if True:",
    ),
    "fused_linear_cross_entropy": Fault(
        "the weight's gradient lacks the last chunk",
        "fused_linear_cross_entropy.py",
        "if grad_weight is not None and input_requires_grad:",
        "if grad_weight is not None and input_requires_grad and chunk_id < max(num_chunks - 1, 1):",
    ),
}


def _rows(folder: Path, *flags: str) -> pd.DataFrame:
    """Runs the table with `folder` first on the Python path, and returns its rows."""
    path = os.pathsep.join([str(folder), *sys.path])
    command = [sys.executable, "-m", "kbench", "run", "--cases", str(TABLE), "--out", str(folder / "rows.csv"), *flags]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, check=False)
    return kbench.read_results(folder / "rows.csv")


def _plant(folder: Path) -> None:
    spec = importlib.util.find_spec("liger_kernel")
    if not (spec and spec.origin):
        raise typer.BadParameter("liger-kernel is not installed")
    copy = shutil.copytree(Path(spec.origin).parent, folder / "liger_kernel")
    for fault in FAULTS.values():
        source = (file := copy / "ops" / fault.file).read_text("utf-8")
        if fault.before not in source:
            raise typer.BadParameter(f"{fault.file} is not that of liger-kernel 0.8.5")
        file.write_text(source.replace(fault.before, fault.after), "utf-8")


def main(published: bool = True, planted: bool = True) -> None:
    is_well = True
    with tempfile.TemporaryDirectory() as scratch:
        if published:
            rows = _rows(Path(scratch))
            print(f"as published: {rows.status.value_counts().to_dict()}, worst margin {rows.margin.max():.2f}")
            is_well &= bool((rows.status == "pass").all())
        if planted:
            _plant(Path(scratch))
            rows = _rows(Path(scratch), "-k", "tokens=4096", "--dtype", "bf16", "--no-time", "--shrink", "0")
            for op, fault in FAULTS.items():
                forward, backward = (row for _, row in rows[rows.op == op].iterrows())
                print(f"{op}, where {fault.what}: forward {forward.status}, backward {backward.status}")
                is_well &= (forward.status, backward.status) == ("pass", "fail")
    raise typer.Exit(int(not is_well))


if __name__ == "__main__":
    typer.run(main)
