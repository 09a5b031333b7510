"""Gives each row its verdict."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from ..results.reader import Results
from ..results.schema import Key, Row
from .criteria import Criteria
from .estimates import Estimates, estimate
from .matching import Matched, match, require_common_rows, require_same_hardware
from .metrics import HOST, METRICS, TIME
from .notes import explain
from .significance import Judged, judge
from .verdicts import Change, Comparison, Entry, Mean, Verdict

_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
_WIDEST = 20.0  # the logarithm at which an interval is cut, so that it stays a finite number


def compare(base: Results, new: Results, criteria: Criteria) -> Comparison:
    require_common_rows(base, new.name, [row.key for row in new.rows])
    matched = match(base, new)
    require_same_hardware(matched.pairs, criteria)
    return conclude(matched, [estimate(matched.pairs, metric, interleaved=False) for metric in METRICS], criteria)


def conclude(
    matched: Matched, estimates: Sequence[Estimates], criteria: Criteria, notes: Sequence[str] = ()
) -> Comparison:
    changes: dict[Key, list[Change]] = defaultdict(list)
    for each, judged in zip(estimates, judge(estimates, criteria.threshold), strict=True):
        for (row, _), change in zip(each.pairs, _changes(each, judged), strict=True):
            changes[row.key].append(change)

    may_vanish = criteria.allow_missing or not matched.selection_known
    entries = [
        *(_judge_row(base, new, changes.get(new.key, []), criteria) for base, new in matched.pairs),
        *(_judge_row(None, new, [], criteria) for new in matched.added),
        *(
            Entry(*row.key, Verdict.MISSING, not may_vanish and row.status != "skip", "not in the new run")
            for row in matched.vanished
        ),
    ]
    means = _means(entries)
    entries.sort(key=_worst_first)
    names = matched.base.name, matched.new.name
    return Comparison(*names, criteria.threshold, entries, means, [*explain(matched, estimates), *notes])


def _changes(estimates: Estimates, judged: Judged) -> Iterator[Change]:
    columns = [
        *(judged.verdicts, estimates.base_us, estimates.new_us, estimates.change, judged.low, judged.high),
        *(estimates.basis, judged.with_group, estimates.repeats),
    ]
    for verdict, base_us, new_us, change, low, high, *rest in zip(*(each.tolist() for each in columns), strict=True):
        interval = None if math.isnan(low) else (math.expm1(low), math.expm1(min(high, change + _WIDEST)))
        yield Change(estimates.metric.name, verdict, base_us, new_us, math.expm1(change), interval, *rest)


def _judge_row(base: Row | None, new: Row, changes: list[Change], criteria: Criteria) -> Entry:
    if new.is_broken:
        what = new.detail or ("a wrong result" if new.status == "fail" else "an error")
        return Entry(*new.key, Verdict.BROKEN, True, what + (" (in the baseline too)" * bool(base and base.is_broken)))
    if new.status == "skip":
        skipped = f"skipped: {new.detail}" if new.detail else "skipped"
        if base and base.status != "skip":
            return Entry(*new.key, Verdict.MISSING, not criteria.allow_missing, skipped)
        return Entry(*new.key, Verdict.SAME if base else Verdict.ADDED, False, skipped)
    if base is None or base.status == "skip":
        return Entry(*new.key, Verdict.ADDED, False, "skipped in the baseline" if base else "")
    if base.is_broken:
        return Entry(*new.key, Verdict.FIXED, False, f"was: {base.detail or base.status}")
    if changes:
        changes.sort(key=lambda change: _precedence(change, criteria.threshold))
        return Entry(*new.key, changes[0].verdict, changes[0].verdict is Verdict.REGRESSED, "", tuple(changes))
    if base.time_us or new.time_us:
        return Entry(
            *new.key, Verdict.INCONCLUSIVE, False, f"not timed in the {'new run' if base.time_us else 'baseline'}"
        )
    return Entry(*new.key, Verdict.SAME, False, "passes, not timed")


def _precedence(change: Change, threshold: float) -> int:
    """Host cost is nearly always too noisy to call the same, so it speaks for a row only when it has news."""
    if change.verdict is Verdict.REGRESSED:
        return 0
    if change.metric == TIME.name:
        return 1 if change.verdict is Verdict.IMPROVED or _leans_slower(change, threshold) else 3
    return 2 if change.verdict is Verdict.IMPROVED or _leans_slower(change, threshold) else 4


def _leans_slower(change: Change, threshold: float) -> bool:
    unsure = change.verdict is Verdict.INCONCLUSIVE
    return unsure and change.change > threshold and (change.interval is None or change.interval[0] > 0)


def _worst_first(entry: Entry) -> tuple[int, bool, float]:
    change = entry.changes[0].change if entry.changes else -math.inf
    return _RANKS[entry.verdict], not entry.fails, change if entry.verdict is Verdict.IMPROVED else -change


def _means(entries: Sequence[Entry]) -> list[Mean]:
    changes: dict[tuple[str, str], list[Change]] = defaultdict(list)
    for entry in entries:
        changes[entry.op, entry.backend] += entry.changes
    means = []
    for (op, backend), own in changes.items():
        times, hosts = ([each for each in own if each.metric == metric.name] for metric in (TIME, HOST))
        if times:
            time, raw = _geometric([each.change for each in times]), _geometric([each.raw_change for each in times])
            host = _geometric([each.change for each in hosts]) if hosts else None
            means.append(Mean(op, backend, len(times), time, raw, host))
    return sorted(means, key=lambda mean: -mean.change)


def _geometric(changes: Sequence[float]) -> float:
    return math.expm1(fmean([math.log(max(1 + change, 1e-18)) for change in changes]))
