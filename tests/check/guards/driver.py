"""Takes the kernels of wrong.py or right.py through the default suite, in a process that may interpret Triton.

For each it prints a line of JSON: the outcomes, and for a wrong one whether its script fails, and passes once fixed.
"""

import importlib
import json
import sys
import warnings
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

from kbench.emulate import sanitize
from kbench.explain.shrink import shrink
from kbench.formats.implementations import NamedKernel
from kbench.formats.tables import BuiltInTable, UserTable, user_tables
from kbench.model.backends import builtin_tables
from kbench.model.detail import describe
from kbench.model.outcome import Cause
from kbench.model.selection import EntryPoint
from tests.support.checks import make_runner

TIMED_EVERY = 16  # cases, for a right kernel on a GPU
LARGEST_ON_A_CPU = 2**13  # of the cases that right kernels are put through


def has_script(name, cause):
    """False for a fault that `assert_matches` cannot see: it needs other values, the timing, or a hundred calls."""
    causes = Cause.IMPOSSIBLY_FAST, Cause.WRONG_REFUSAL, Cause.STALE_RESULT, Cause.WRONG_REPLAY
    return cause not in causes and name not in ("right_until_it_is_timed", "wrong_now_and_then", "starts_too_early")


def fails(script, **names):
    try:
        with redirect_stdout(None):
            exec(compile(script, "script", "exec"), {"__name__": "__main__", **names})
    except AssertionError:
        return True
    return False


def try_out(module, name, table, device, timed):
    def fresh():
        importlib.reload(module)  # forgets what the kernel has remembered
        impl = EntryPoint(f"{name}{id(getattr(module, name))}", module.__name__, name)
        return make_runner(NamedKernel(table, impl.name, impl), device, timed=timed)

    runner, statuses, is_right = fresh(), Counter(), module.__name__.endswith("right")
    for case in table.cases().values():
        is_slow = is_right and device == "cpu" and case.elements > LARGEST_ON_A_CPU and not isinstance(table, UserTable)
        if is_slow or case.sweep.drop_in or not case.in_suite("default", device[:4]):
            continue
        is_timed = timed and (not is_right or statuses["pass"] % TIMED_EVERY == 0)
        outcome = runner.run(case, runner.settings._replace(timed=is_timed))
        statuses[outcome.status] += 1
        if outcome.status in ("fail", "error"):
            report = {"statuses": statuses, "case": case.id, "cause": outcome.cause, "detail": describe(outcome)}
            if is_right or not has_script(name, outcome.cause):
                return report
            budget_s = 0.3 if name.startswith("triton") and "tail" not in name else 20
            *_, (summary, script) = shrink(fresh(), case, outcome.cause, report["detail"], budget_s)
            fixed = script.replace("assert_matches(kernel,", "assert_matches(op.reference,")
            fresh()
            verdicts = {"script fails": fails(script), "fixed fails": fails(fixed)}
            return {**report, **verdicts, "call": summary.partition("call ")[2]}
    return {"statuses": statuses}


def main(which, device, *only):
    warnings.simplefilter("ignore")
    if device == "cpu":
        sanitize.install_with_card()
    module = importlib.import_module(f"tests.check.guards.{which}")
    tables = {name: BuiltInTable(name) for name in builtin_tables()}
    tables |= user_tables([str(Path(__file__).with_name("tables.py"))])
    for name, (op, _, needs) in dict(getattr(module, which.upper())).items():
        if runs_on(device[:4], needs) and (not only or name in only):
            timed = "timing" in (needs or "") or (which == "right" and device != "cpu")
            print(json.dumps({"name": name, **try_out(module, name, tables[op], device, timed)}), flush=True)


def runs_on(device_type, needs):
    return not ({"cpu", "cuda"} - {device_type}) & set((needs or "").split())


if __name__ == "__main__":
    main(*sys.argv[1:])
