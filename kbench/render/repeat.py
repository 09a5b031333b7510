"""The command that runs one row again."""

import shlex

from ..backends import BACKENDS
from ..results.schema import Row


def repeat_command(row: Row, timeout_s: float | None = None) -> str:
    """Empty for a row that kbench did not write."""
    if not (row.selection and row.device and row.backend in BACKENDS):
        return ""
    words = ["kbench", "run", row.op, "-k", row.case, "--backend", row.backend]
    if '"shapes":' in row.selection:  # it may be a shape that no table holds
        words += ["--shape", row.shape]
    if row.device != "cuda:0" and BACKENDS[row.backend].device_type != "cpu":
        words += ["--device", row.device]
    words += ["--seed", str(row.seed)]
    if timeout_s is not None:
        words += ["--timeout", f"{timeout_s:g}"]
    return shlex.join(words)
