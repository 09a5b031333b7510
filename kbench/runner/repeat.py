"""The command that runs one row again."""

import shlex

from .. import catalog
from ..backends import BACKENDS
from ..results.schema import Row


def repeat_command(row: Row, timeout_s: float | None) -> str:
    words = ["kbench", "run", row.op, "-k", row.case, "--backend", row.backend]
    if row.case not in catalog.load(catalog.tables()[row.op]).cases():
        words += ["--shape", row.shape]
    if row.device != "cuda:0" and BACKENDS[row.backend].device_type != "cpu":
        words += ["--device", row.device]
    words += ["--seed", str(row.seed)]
    if timeout_s is not None:
        words += ["--timeout", f"{timeout_s:g}"]
    return shlex.join(words)
