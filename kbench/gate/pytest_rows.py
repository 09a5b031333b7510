"""Makes the rows of `kbench gate -m pytest`: `op` is a test's file, `case` its name, and `backend` a kernel."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from ..model.detail import describe
from ..model.job import Key
from ..model.outcome import Cause, Outcome
from ..model.text import count, one_line, some_of
from ..model.timer import TEST_TIMERS
from ..results.schema import Row
from .pytest_process import Ran

ALL_KERNELS = "all kernels"  # the `backend` of the row that has a test's status, and the sum of its kernels' times

Rows = dict[Key, Row]


def rows_of(test: str, runs: Sequence[Ran], seed: int) -> Rows:
    """Returns the rows for the runs of one test on one side. Each run is a round."""
    outcome, kernels, machine, *_ = runs[-1]
    if not (outcome.cause or kernels):
        outcome = Outcome(Cause.NOT_TIMED, "it launches no kernel that can be timed here")
    op, case = file_and_name(test)
    total = Row(op=op, case=case, backend=ALL_KERNELS, seed=seed, **machine._asdict())
    if outcome.cause:
        return {total.key: replace(total, status=outcome.status, cause=outcome.cause.value, detail=describe(outcome))}

    def timed(backend: str, rounds: tuple[float, ...], launches: int) -> Row:
        timer = TEST_TIMERS[machine.device.partition(":")[0]]
        return replace(total, backend=backend, timer=timer, time_us=median(rounds), rounds_us=rounds, launches=launches)

    sums = tuple(sum(us for us, _ in ran.kernels.values()) for ran in runs)
    rows = [timed(ALL_KERNELS, sums, sum(launches for _, launches in kernels.values()))]
    for name, (_, launches) in kernels.items():
        if all(name in ran.kernels for ran in runs):  # or else it counts only in the sum
            rows.append(timed(one_line(name), tuple(ran.kernels[name][0] for ran in runs), launches))
    return {row.key: row for row in rows}


def file_and_name(test: str) -> tuple[str, str]:
    file, _, name = one_line(test).partition("::")
    return file or name, name or file  # a file outside pytest's root has no path in its ids


def drop_needless_rows(before: Rows, after: Rows) -> list[str]:
    """Removes the rows that would repeat another, or call a renamed or fused kernel missing. Returns notes on them."""
    kernels: dict[tuple[str, str], list[set[str]]] = defaultdict(lambda: [set(), set()])
    for side, rows in enumerate((before, after)):
        for op, case, name in rows:
            kernels[op, case][side].add(name)
    gone, untimed = set[str](), 0
    for test, (old, new) in kernels.items():
        total = (*test, ALL_KERNELS)
        if total not in after:  # a saved baseline may hold more tests than were selected
            continue
        if is_untimed := after[total].status == before.get(total, after[total]).status == "skip":
            untimed += 1
        has_run_before = total in before and before[total].status != "skip"
        if is_untimed or (len(new) == 2 and (old == new or not has_run_before)):
            before.pop(total, None)
            del after[total]
        for name in old - new:
            del before[(*test, name)]
        gone |= old - new if len(new) > 1 else set()
    notes = [f"Left out: {count(untimed, 'test')} with no kernel to time, or skipped."] if untimed else []
    return notes + ([f"No longer launched, so judged in '{ALL_KERNELS}': {some_of(sorted(gone))}."] if gone else [])
