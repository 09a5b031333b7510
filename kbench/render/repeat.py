"""The command that runs one row again."""

import shlex
from contextlib import suppress

from ..model.backends import BACKENDS
from ..model.errors import UsageError
from ..model.job import DEFAULT_TIMEOUT_S
from ..model.layouts import format_shape
from ..model.outcome import ALL_EARLIER
from ..model.selection import Selection
from ..model.sweeps import STRESS_LABEL
from ..results.recorded_options import options_of
from ..results.schema import Row


def repeat_command(row: Row) -> str:
    """Empty for a row that kbench did not write."""
    selection = None
    with suppress(ValueError, UsageError, RecursionError):
        selection = Selection.from_json(row.selection)
    if not (selection and (row.device or row.target) and (row.backend in BACKENDS or selection.has_user_code)):
        return ""
    words = ["kbench", "inspect" if row.target else "run", *_cases(row, selection)]
    for path in selection.cases:
        words += ["--cases", path]
    impl = next((each for each in selection.impls_for(row.op) if each.name == row.backend), None)
    given = row.solution or (impl and impl.argument)
    words += ["--impl", given] if given else ["--backend", row.backend]
    words += [word for each in selection.assignments for word in ("--set", each)]
    if row.target:
        return shlex.join([*words, "--target", row.target])
    is_ours = row.backend in BACKENDS and not selection.has_user_code
    if row.device != "cuda:0" and (BACKENDS[row.backend].device_type != "cpu" if is_ours else selection.device):
        words += ["--device", row.device]
    words += ["--seed", str(row.seed)]
    timeout_s = options_of(row.settings).get("timeout")
    if isinstance(timeout_s, float) and timeout_s != DEFAULT_TIMEOUT_S:
        words += ["--timeout", f"{timeout_s:g}"]
    return shlex.join(words)


def _cases(row: Row, selection: Selection) -> list[str]:
    """The row's own, with any that must have run before it."""
    flags = {"-k": [*filter(None, [row.after]), row.case]}
    if row.after == ALL_EARLIER:
        flags = {"-k": list(selection.keywords), "--dtype": list(selection.dtypes), "--layout": list(selection.layouts)}
        flags |= {
            "--suite": [*filter(None, [selection.suite])],
            "--shard": [*map(str, filter(None, [selection.shard]))],
        }
    if selection.shapes:  # it may be a shape that no table holds
        flags["--shape"] = list(map(format_shape, selection.shapes)) if row.after else [row.shape]
    is_stressed = selection.stress and (row.after == ALL_EARLIER or STRESS_LABEL in row.after + row.case)
    ops = selection.ops if row.after == ALL_EARLIER else [row.op]
    return [
        *ops,
        *(x for flag, values in flags.items() for each in values for x in (flag, each)),
        *["--stress"] * bool(is_stressed),
    ]
