"""Tests each "fails only when" hint before it is given, on cases that the table does not list."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ...explain.conditions import guess
from ...model.errors import UsageError
from ...model.job import CaseInfo, Job, Key
from ...model.outcome import NO_ROOM, Cause, Outcome
from ...results.groups import BROKEN, MOST_SHOWN, Group, group_problems, is_alike
from ...results.rows import Result, make_row
from ...results.schema import Row
from ...stress import cases_of
from ..plan.plan import Plan
from .fork_server import ForkServers
from .supervisor import Supervisor, supervising

_BUDGET_S = 20  # shared by all the hints
_ENOUGH_TRIALS = 8  # in a row, that a hint has stood
_TOO_COSTLY = {*NO_ROOM, Cause.TIMEOUT}


def tested_hints(servers: ForkServers, plan: Plan, rows: Sequence[Row]) -> dict[Key, str]:
    """By the key of each group's first row. Ctrl-C keeps those that are done."""
    groups = [each for each in group_problems(rows, BROKEN)[:MOST_SHOWN] if _is_worth_testing(each)]
    hints, deadline = {}, time.monotonic() + _BUDGET_S
    jobs = [plan.by_key[each.rows[0].key] for each in groups]
    with suppress(KeyboardInterrupt), supervising(servers, jobs) as supervisor_of:
        for done, (group, job) in enumerate(zip(groups, jobs, strict=True)):
            until = time.monotonic() + (deadline - time.monotonic()) / (len(groups) - done)
            with suppress(UsageError):  # its table no longer loads
                hints[job.key] = _test(supervisor_of(job), job, group, until)
    return hints


def _is_worth_testing(group: Group) -> bool:
    first = group.rows[0]
    return (
        not (first.after or first.solution or first.cause in _TOO_COSTLY)
        and guess(group.rows, group.passed) is not None
    )


def _test(supervisor: Supervisor, job: Job, group: Group, deadline: float) -> str:
    """Runs the neighbours of one failing case that the hint says are right. Each that fails makes for a new hint."""
    job = replace(job, variation=job.variation._replace(near=job.case.id), settings=job.settings._replace(timed=False))
    near = {each.id: replace(job, case=each) for each in supervisor.ask(job, partial(_neighbours, job))}
    failed, passed, stood = list(group.rows), list(group.passed), 0
    known = {row.case for row in (*failed, *passed)}
    untried = [make_row(Result(x, Outcome(), supervisor.machine)) for name, x in near.items() if name not in known]
    while (hint := guess(failed, passed, untried)) and stood < _ENOUGH_TRIALS:
        if not (trial := next((row for row in untried if row.case in hint.excluded), None)):
            break
        if time.monotonic() > deadline:
            return ""
        untried.remove(trial)
        row = make_row(Result(near[trial.case], supervisor.run(near[trial.case]), supervisor.machine))
        if is_alike(row, failed[0]):
            failed, stood = [*failed, row], 0
        elif row.status == "pass":
            passed, stood = [*passed, row], stood + 1
    # It stands only if one change, that it speaks of, turns the failure into a pass.
    turned = (row.case for row in passed if row.case in near or job.case.id.startswith(f"{row.case}/"))
    return hint.words if hint and not hint.excluded.isdisjoint(turned) else ""


def _neighbours(job: Job) -> list[CaseInfo]:
    return [CaseInfo.of(each, job.device) for each in cases_of(job.implementation.table, job.variation).values()]
