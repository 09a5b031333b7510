"""Gives each case its verdict, from its status, its times and its peak memory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np

from ..results.arrays import Floats, Integers, split_by
from ..results.reader import Results
from ..results.schema import Row
from .compiled import judge_kernels
from .criteria import HOST, METRICS, Criteria
from .estimates import Estimates, estimate
from .matching import Matched, match, require_common_rows, require_same_hardware, require_same_kind
from .notes import write_notes
from .sensitivity import sensitivity
from .significance import Judged, judge
from .verdicts import Change, Comparison, Entry, Mean, Verdict

_VERDICT_RANKS = {verdict: rank for rank, verdict in enumerate(Verdict)}
_UNCHANGED_RANK = 3  # after regressed, leaning slower and improved; see `_rank_changes`
_MAX_LOG_INTERVAL = 20.0  # a wider interval is cut, so that it stays a finite number

# Peak memory has no noise, so it needs no test of significance. These keep a small workspace from failing a run.
_MIN_MEMORY_GROWTH_FRACTION = 0.05
_MIN_MEMORY_GROWTH_BYTES = 2**16


def compare(base: Results, new: Results, criteria: Criteria) -> Comparison:
    """Judges a new run against a baseline. Raises `UsageError` if the two cannot be compared."""
    matched = match(base, new)
    if not matched.pairs:
        require_common_rows(base, new.name, [row.key for row in new.rows])
    require_same_kind(base, new, matched.pairs)
    require_same_hardware(matched.pairs, criteria)
    return conclude(matched, [estimate(matched.pairs, metric, interleaved=False) for metric in METRICS], criteria)


def conclude(matched: Matched, estimates: Sequence[Estimates], criteria: Criteria, repeats: int = 0) -> Comparison:
    """Turns the estimates for the matched rows into a `Comparison`, with verdicts, means and notes.

    `repeats` is how many independent measurements a gate would make of a case that looks slower.
    """
    changes: list[tuple[Change, ...]] = [()] * len(matched.pairs)
    leading = np.full(len(matched.pairs), _UNCHANGED_RANK)
    for each, judged in zip(estimates, judge(estimates, criteria.threshold), strict=True):
        ranks = _rank_changes(judged)
        leads = (ranks < leading[each.indices]).tolist()
        leading[each.indices] = np.minimum(ranks, leading[each.indices])
        for index, change, first in zip(each.indices, _changes(each, judged), leads, strict=True):
            changes[index] = (change, *changes[index]) if first else (*changes[index], change)

    may_vanish = criteria.allow_missing or not matched.selection_known
    entries = [
        *(_judge_row(base, new, own, criteria) for (base, new), own in zip(matched.pairs, changes, strict=True)),
        *(_judge_row(None, new, (), criteria) for new in matched.added),
        *(
            Entry(*row.key, Verdict.MISSING, not may_vanish and row.status != "skip", "not in the new run")
            for row in matched.vanished
        ),
    ]
    entries.sort(key=_worst_first)
    names = matched.base.name, matched.new.name
    means, target = geometric_means(estimates), matched.new.rows[0].target if matched.new.rows else ""
    notes, least = write_notes(matched, estimates, entries), sensitivity(estimates, criteria.threshold, repeats)
    return Comparison(*names, criteria.threshold, entries, means, notes, target, least)


def _changes(estimates: Estimates, judged: Judged) -> Iterator[Change]:
    """Converts the arrays of one metric to a `Change` for each row, with fractions in place of logarithms."""
    lows, highs = np.expm1([judged.low, np.minimum(judged.high, estimates.change + _MAX_LOG_INTERVAL)]).tolist()
    intervals = [None if math.isnan(low) else (low, high) for low, high in zip(lows, highs, strict=True)]
    return map(
        Change,
        repeat(estimates.metric.name),
        judged.verdicts.tolist(),
        estimates.base_us.tolist(),
        estimates.new_us.tolist(),
        np.expm1(estimates.change).tolist(),
        intervals,
        estimates.basis.tolist(),
        judged.with_group.tolist(),
        estimates.repeats.tolist(),
    )


def _rank_changes(judged: Judged) -> Integers:
    """Ranks one metric's changes. A row takes its verdict from the first of its metrics with the lowest rank.

    "Inconclusive" ties with "same", or the host cost, which is nearly always noisy, would decide most rows.
    """
    in_order = [judged.verdicts == Verdict.REGRESSED, judged.leans_slower, judged.verdicts == Verdict.IMPROVED]
    return np.select(in_order, [0, 1, 2], default=_UNCHANGED_RANK)


def _judge_row(base: Row | None, new: Row, changes: tuple[Change, ...], criteria: Criteria) -> Entry:
    """Returns the verdict on a row of the new run. `base` is None if the baseline lacks the case."""
    if base and changes and new.status == base.status == "pass":
        if base.disturbed or new.disturbed:
            doubted = (_discount_if_disturbed(base, new, each, criteria) for each in changes)
            changes = tuple(sorted(doubted, key=lambda each: each.verdict is not Verdict.REGRESSED))
        growth = _describe_memory_growth(base, new, criteria.threshold)
        verdict = Verdict.REGRESSED if growth else changes[0].verdict
        return Entry(new.op, new.case, new.backend, verdict, verdict is Verdict.REGRESSED, growth, changes)
    if new.is_broken:
        what = new.detail or ("a wrong result" if new.status == "fail" else "an error")
        if base and base.is_broken:
            what += " (in the baseline too)"
        return Entry(*new.key, Verdict.BROKEN, True, what)
    if new.status == "skip":
        skipped = f"skipped: {new.detail}" if new.detail else "skipped"
        if base and base.status != "skip":
            return Entry(*new.key, Verdict.MISSING, not criteria.allow_missing, skipped)
        return Entry(*new.key, Verdict.SAME if base else Verdict.ADDED, False, skipped)
    if base is None or base.status == "skip":
        return Entry(*new.key, Verdict.ADDED, False, "skipped in the baseline" if base else "")
    if base.could_not_run:
        return Entry(*new.key, Verdict.ADDED, False, f"could not run in the baseline: {base.detail}")
    if base.is_broken:
        return Entry(*new.key, Verdict.FIXED, False, f"was: {base.detail or base.status}")
    if new.target:
        verdict, reason = judge_kernels(base.kernels, new.kernels)
        return Entry(*new.key, verdict, verdict is Verdict.REGRESSED, reason)
    if base.time_us or new.time_us:
        side = "new run" if base.time_us else "baseline"
        return Entry(*new.key, Verdict.INCONCLUSIVE, False, f"not timed in the {side}")
    return Entry(*new.key, Verdict.SAME, False, "passes, not timed")


def _describe_memory_growth(base: Row, new: Row, threshold: float) -> str:
    """Describes the growth of a case's peak memory, or returns "" if it is too small to count."""
    if base.peak_bytes is None or new.peak_bytes is None:
        return ""
    growth = new.peak_bytes - base.peak_bytes
    if base.torch != new.torch:  # what the control gained too is not the kernel's doing
        growth -= max((new.ref_peak_bytes or 0) - (base.ref_peak_bytes or 0), 0)
    if growth < max(_MIN_MEMORY_GROWTH_BYTES, max(threshold, _MIN_MEMORY_GROWTH_FRACTION) * base.peak_bytes):
        return ""
    return f"peak memory grew from {base.peak_bytes / 1e6:,.2f} to {new.peak_bytes / 1e6:,.2f} MB"


def _discount_if_disturbed(base: Row, new: Row, change: Change, criteria: Criteria) -> Change:
    """Makes a change inconclusive if the slower row was disturbed and its control slowed down too."""
    # The mark alone is not enough, or an idle process on the GPU would hide a regression.
    slow, fast = (new, base) if change.change > 0 else (base, new)
    has_changed = change.metric != HOST.name and change.verdict in (Verdict.REGRESSED, Verdict.IMPROVED)
    torch_was_spared = slow.ref_us and fast.ref_us and slow.ref_us <= fast.ref_us * (1 + criteria.threshold)
    if has_changed and slow.disturbed and not (torch_was_spared or change.repeats):
        return change._replace(verdict=Verdict.INCONCLUSIVE)
    return change


def _worst_first(entry: Entry) -> tuple[int, bool, float]:
    change = entry.changes[0].change if entry.changes else -math.inf
    return _VERDICT_RANKS[entry.verdict], not entry.fails, change if entry.verdict is Verdict.IMPROVED else -change


def geometric_means(estimates: Sequence[Estimates]) -> list[Mean]:
    """Returns the geometric mean change of each operator and backend, by kernel time where a case has one."""
    times: dict[tuple[str, str], list[Floats]] = defaultdict(list)
    hosts: dict[tuple[str, str], float] = {}
    for each in estimates:
        for rows in split_by(each.kernel_ids):
            row = each.pairs[rows[0]][0]
            if each.metric is HOST:
                hosts[row.op, row.backend] = math.expm1(each.change[rows].mean())
            elif (rows := rows[~each.is_secondary[rows]]).size:
                raw = np.log(each.new_us[rows] / each.base_us[rows])
                times[row.op, row.backend].append(np.column_stack([each.change[rows], raw]))
    changes = {kernel: np.concatenate(parts) for kernel, parts in times.items()}
    means = []
    for kernel, both in changes.items():
        change, raw_change = np.expm1(both.mean(axis=0)).tolist()
        means.append(Mean(*kernel, len(both), change, raw_change, hosts.get(kernel)))
    return sorted(means, key=lambda mean: -mean.change)
