"""Measures a gate's suspects again until each is decided. A suspect is a case that looked slower in the first pass.

A case is also measured again if it is too noisy to judge, or if it newly counts as improved.
"""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from ..compare.comparison import conclude, geometric_means
from ..compare.criteria import METRICS, Criteria
from ..compare.estimates import Estimates, estimate
from ..compare.matching import Matched, Pair, match
from ..compare.pooling import pool
from ..compare.sensitivity import not_ruled_out
from ..compare.significance import judge
from ..compare.verdicts import Comparison, Entry, Verdict
from ..model.job import Key
from ..model.outcome import NO_ROOM, Cause
from ..model.text import count
from ..results.reader import Results
from ..results.schema import Row

# These counts are judgements, which trade a gate's length against false alarms. `python -m benchmarks.verdicts gate`
# measures their effect.
MAX_SUSPECT_REPEATS = 5
MIN_REPEATS_TO_FAIL = 3  # so that two unlucky processes cannot fail a case
_MIN_REPEATS_TO_CLEAR = 2  # so that one lucky process cannot clear a case that failed its first measurement

# A pass promises that no case slowed by this share. A judgement: a smaller one takes a shared machine many repeats.
RULED_OUT_SLOWDOWN = 0.5
# A case that is too noisy for that promise is repeated within these limits, which bound the length of a CI job.
MAX_NOISY_REPEATS = 20
NOISY_BUDGET_S = 180  # applies only after MAX_SUSPECT_REPEATS

# Measures the given rows again, in fresh processes.
Remeasure = Callable[[Collection[Key]], Sequence[tuple[Row | None, Row]]]


def confirm(base: Results, new: Results, remeasure: Remeasure, criteria: Criteria, *, interleaved: bool) -> Comparison:
    """Compares the first pass of both sides, after repeating the cases that look slower, improved or too noisy."""
    base_rows, new_rows = ({row.key: row for row in each.rows} for each in (base, new))
    notes = _retry_transient_failures(base_rows, new_rows, remeasure)

    def matched() -> Matched:
        return match(replace(base, rows=list(base_rows.values())), replace(new, rows=list(new_rows.values())))

    first_pairs = matched().pairs
    first = [estimate(first_pairs, metric, interleaved=interleaved) for metric in METRICS]
    suspects, would_fail, improved = _moved(first, criteria)
    current, limit = first, max(RULED_OUT_SLOWDOWN, criteria.threshold)
    noisy, deadline = not_ruled_out(first, limit), time.monotonic() + NOISY_BUDGET_S
    reasons = {
        "that looked slower": suspects,
        "that looked faster": improved - suspects,
        "with noisy times": noisy - suspects - improved,
    }
    repeats: list[list[Pair]] = []
    in_doubt = suspects | improved
    while due := _due(in_doubt, noisy, len(repeats), deadline):
        repeats.append([(before, row) for before, row in remeasure(due) if before])
        for _, row in repeats[-1]:
            if row.is_broken and not _may_be_transient(row):
                new_rows[row.key] = replace(row, detail=f"passed once, then: {row.detail}")
        current = [_with_repeats(each, repeats, interleaved) for each in first]
        suspects, regressed, now_improved = _moved(current, criteria)
        broken = {key for key, row in new_rows.items() if row.is_broken}
        noisy = not_ruled_out(current, limit) - broken
        if regressed and len(repeats) >= MIN_REPEATS_TO_FAIL:
            break
        if len(repeats) < _MIN_REPEATS_TO_CLEAR:
            suspects |= would_fail
        # One lucky process can look like a gain, so a case that has just become improved is measured once more.
        in_doubt = (suspects | (now_improved - improved)) - broken
        improved = now_improved

    if repeats:
        notes.append(_describe_repeats(len(repeats), reasons))
    comparison = conclude(matched(), current, criteria, MAX_SUSPECT_REPEATS if interleaved else 1)
    return replace(
        comparison,
        entries=_with_undecided(comparison.entries, noisy, limit),
        means=geometric_means(first),  # repeating only the cases that looked changed would bias the means
        notes=[*comparison.notes, *notes],
        ruled_out=limit,
    )


def _describe_repeats(repeats: int, reasons: dict[str, set[Key]]) -> str:
    times = "once" if repeats == 1 else f"up to {repeats} times"
    which = " and ".join(f"{count(len(keys), 'case')} {words}" for words, keys in reasons.items() if keys)
    return f"Measured again in fresh processes, {times}: {which}. The means are of the first pass."


def _due(in_doubt: set[Key], noisy: set[Key], repeats: int, deadline: float) -> set[Key]:
    """Returns the rows to measure in the next repeat."""
    if repeats < MAX_SUSPECT_REPEATS:
        return in_doubt | noisy
    return noisy if repeats < MAX_NOISY_REPEATS and time.monotonic() < deadline else set()


def _with_undecided(entries: Sequence[Entry], noisy: Collection[Key], limit: float) -> list[Entry]:
    """Makes each `noisy` entry that does not fail undecided, since a slowdown of `limit` is not ruled out.

    The entries are returned in order of verdict, with the undecided first among the inconclusive.
    """
    reason = f"too noisy to rule out a slowdown of {100 * limit:g}%"
    marked = [
        each._replace(verdict=Verdict.INCONCLUSIVE, reason=reason, is_undecided=True)
        if (each.op, each.case, each.backend) in noisy and not each.fails
        else each
        for each in entries
    ]
    return sorted(marked, key=lambda each: (list(Verdict).index(each.verdict), not each.is_undecided))


def _retry_transient_failures(base_rows: dict[Key, Row], new_rows: dict[Key, Row], remeasure: Remeasure) -> list[str]:
    """Reruns timeouts, kills and memory failures, replaces the rows that then pass twice, and returns notes on them."""
    never_ran = {key for key, row in new_rows.items() if row.status == base_rows.get(key, row).status == "skip"}
    keys = [key for key, row in new_rows.items() if _may_be_transient(row) and key not in never_ran]
    passed: list[tuple[Row | None, Row]] = []
    for _ in range(_MIN_REPEATS_TO_CLEAR):
        again = remeasure(keys) if keys else []
        new_rows.update({row.key: row for _, row in again if row.is_broken})
        passed = [(before, row) for before, row in again if row.status == "pass"]
        keys = [row.key for _, row in passed]

    notes = []
    for before, row in passed:
        failure = new_rows[row.key].detail
        notes.append(f"{' '.join(row.key)} passed {_MIN_REPEATS_TO_CLEAR} times in fresh processes after: {failure}.")
        new_rows[row.key] = row
        if before:
            base_rows[row.key] = before
    return notes


def _may_be_transient(row: Row) -> bool:
    """Whether a busy machine could have caused a row's skip or failure, unlike a wrong result or a crash."""
    return row.status == "skip" or row.cause in (*NO_ROOM, Cause.TIMEOUT)


def _moved(estimates: Sequence[Estimates], criteria: Criteria) -> tuple[set[Key], set[Key], set[Key]]:
    """Returns the rows that look slower, and those that would be called regressed and improved, in that order."""
    slower, regressed, improved = set(), set(), set()
    for each, judged in zip(estimates, judge(estimates, criteria.threshold), strict=True):
        for (row, _), looks_slower, verdict in zip(each.pairs, judged.looks_slower, judged.verdicts, strict=True):
            if looks_slower:
                slower.add(row.key)
            if verdict is Verdict.REGRESSED:
                regressed.add(row.key)
            elif verdict is Verdict.IMPROVED:
                improved.add(row.key)
    return slower, regressed, improved


def _with_repeats(first: Estimates, repeats: Sequence[Sequence[Pair]], interleaved: bool) -> Estimates:
    # A few suspects cannot show how noisy the machine is, so the first pass's figures stay.
    estimates = [estimate(pairs, first.metric, interleaved=interleaved, noise=first.noise) for pairs in repeats]
    return pool(first, estimates, one_baseline=not interleaved)
