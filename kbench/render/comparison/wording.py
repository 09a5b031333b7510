"""Chooses which cases of a comparison to show, and words them, for the terminal, Markdown and JUnit alike."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from ...compare.criteria import HOST, KERNEL, TIME
from ...compare.verdicts import Change, Comparison, Entry, Mean, Verdict
from ...model.text import count
from ...results.status import ExitStatus
from ..figures import microseconds, percent
from ..summary import ALL_ROWS_ADVICE

CHANGE_HEADERS = ("base µs", "new µs", "raw", "change", "95% interval")
MEAN_HEADERS = ("cases", "raw", "change", "host cost")
KERNEL_TIME_LEGEND = "Times are kernel times, from the GPU's own trace, where both runs have them."
RAW_MARK, GROUP_MARK = "*", "^"

# Without --all-rows, these keep the output to a few screens. Verdicts that call for no action get the fewest lines.
_MAX_UNABRIDGED_CASES = 20
_MAX_CASES_SHOWN = 40  # of one verdict
_MAX_CASES_SHOWN_BY_VERDICT = {Verdict.INCONCLUSIVE: 5, Verdict.ADDED: 5, Verdict.SAME: 0}
_MAX_MEANS_SHOWN = 40


class Section(NamedTuple):
    """The cases of a comparison that have one verdict."""

    verdict: Verdict
    title: str
    entries: Sequence[Entry]  # those to show
    hides_rows: bool


def sections(comparison: Comparison, every_row: bool) -> Iterator[Section]:
    everything = every_row or len(comparison.entries) <= _MAX_UNABRIDGED_CASES
    for verdict, group in groupby(comparison.entries, lambda entry: entry.verdict):
        entries = list(group)
        shown = entries if everything else entries[: _MAX_CASES_SHOWN_BY_VERDICT.get(verdict, _MAX_CASES_SHOWN)]
        title = f"{verdict.value.capitalize()}: {count(len(entries), 'case')}"
        if len(shown) < len(entries):
            title += f" (the first {len(shown)})"
        if shown:
            yield Section(verdict, title, shown, len(shown) < len(entries))


def shown_means(comparison: Comparison, every_row: bool) -> Sequence[Mean]:
    return comparison.means if every_row else comparison.means[:_MAX_MEANS_SHOWN]


def shown_changes(entry: Entry, every_row: bool) -> list[Change]:
    """Returns the change that decided a case's verdict, and any other that regressed or improved with it."""
    lead = entry.changes[0]
    has_moved = entry.verdict in (Verdict.REGRESSED, Verdict.IMPROVED)
    return [
        each for each in entry.changes if every_row or each is lead or (has_moved and each.verdict is entry.verdict)
    ]


def metric_label(entry: Entry, change: Change) -> str:
    """Returns the suffix that names a change's metric: " (host)", " (whole call)", or nothing for the main time."""
    if change.metric == HOST.name:
        return " (host)"
    return " (whole call)" if change.metric == TIME.name and _has_kernel_time(entry) else ""


def _has_kernel_time(entry: Entry) -> bool:
    return any(each.metric == KERNEL.name for each in entry.changes)


def change_cells(change: Change) -> list[str]:
    """Returns the cells of one change, in the order of CHANGE_HEADERS."""
    marks = ""
    if change.basis.is_fallback:
        marks += RAW_MARK
    if change.with_group:
        marks += GROUP_MARK
    return [
        microseconds(change.base_us, change.metric == KERNEL.name),
        microseconds(change.new_us, change.metric == KERNEL.name),
        percent(change.raw_change),
        marks + percent(change.change),
        interval(change),
    ]


def interval(change: Change) -> str:
    """Formats the confidence interval of a change, with decimals only if it is narrow."""
    if change.interval is None:
        return "-"
    low, high = change.interval
    precise = high - low < 0.04
    return f"{percent(low, precise).removesuffix('%')} to {percent(high, precise)}"


def mean_cells(mean: Mean) -> list[str]:
    host = "-" if mean.host_change is None else percent(mean.host_change)
    return [f"{mean.cases:,}", percent(mean.raw_change), percent(mean.change), host]


def legend(shown: Sequence[Section], every_row: bool) -> Iterator[str]:
    entries = [entry for section in shown for entry in section.entries if entry.is_about_time]
    changes = [change for entry in entries for change in shown_changes(entry, every_row)]
    if any(map(_has_kernel_time, entries)):
        yield KERNEL_TIME_LEGEND
    if any(change.basis.is_fallback for change in changes):
        yield f"{RAW_MARK} From raw times, with no drift cancelled."
    if any(change.with_group for change in changes):
        yield f"{GROUP_MARK} Significant together with the operator's other cases, not by itself."
    if any(section.hides_rows for section in shown):
        yield ALL_ROWS_ADVICE


def tally(comparison: Comparison) -> list[tuple[Verdict, str]]:
    """Returns a phrase such as "3 regressed" for each verdict that occurs."""
    return [(verdict, f"{number:,} {verdict.value}") for verdict, number in comparison.counts.items() if number]


def outcome(comparison: Comparison) -> str:
    return {ExitStatus.PASSED: "PASS", ExitStatus.FAILED: "FAIL"}.get(comparison.exit_status, "NO VERDICT")


def sensitivity(comparison: Comparison) -> str:
    """Says how large a slowdown a pass rules out, or why a gate has no verdict."""
    if comparison.fails or not comparison.sensitivity:
        return ""
    typical, worst, together = comparison.sensitivity
    limit = comparison.ruled_out
    if limit and (undecided := sum(entry.is_undecided for entry in comparison.entries)):
        problem = f"A slowdown of {100 * limit:g}% could not be ruled out in {count(undecided, 'case')}"
        return f"{problem}. Run the gate on a quieter machine, with a revision as its base."
    if limit and worst > limit:
        return f"A slowdown of {100 * limit:g}% is ruled out, but a smaller one may not have shown."
    one, noisiest = _rounded_up(typical), _rounded_up(worst)
    where = "any case" if one == noisiest else f"a typical case ({noisiest} in the noisiest)"
    if together is not None and together < typical and _rounded_up(together) != one:
        where += f", and so would {_rounded_up(together)} in all of an operator's cases"
    return f"A slowdown over {one} would have shown in {where}."


def _rounded_up(change: float) -> str:
    return percent(math.ceil(round(100 * change, 1)) / 100, precise=False).removeprefix("+")


def subject(comparison: Comparison) -> str:
    """Returns a comparison's heading: the names of its two sides, and the threshold or the target."""
    terms = f"compiled for {comparison.target}" if comparison.target else f"threshold {100 * comparison.threshold:g}%"
    return f"{comparison.new} against {comparison.base}, {terms}"
