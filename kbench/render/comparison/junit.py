"""Renders a comparison as JUnit XML, with a suite for each operator and backend and a test for each case."""

from ...compare.verdicts import Change, Comparison, Entry, Verdict
from ..documents import JUnitResult, JUnitTest, junit_document
from ..figures import figure, percent
from . import wording

_SKIPPED = (Verdict.INCONCLUSIVE, Verdict.MISSING)


def render(comparison: Comparison, every_row: bool) -> str:
    notes = [wording.subject(comparison), *comparison.notes, wording.sensitivity(comparison)]
    return junit_document(list(map(_test, comparison.entries)), list(filter(None, notes)))


def _test(entry: Entry) -> JUnitTest:
    suite, verdict = f"{entry.op}.{entry.backend}", entry.verdict.value
    if not (entry.fails or entry.verdict in _SKIPPED):
        return JUnitTest(suite, entry.case)
    cause = entry.reason or "; ".join(map(_describe, wording.shown_changes(entry, every_row=False)))
    result: JUnitResult = "skipped"
    if entry.fails:
        result = "failure"
    elif entry.is_undecided:
        result = "error"
    return JUnitTest(suite, entry.case, result, verdict, f"{verdict}: {cause}")


def _describe(change: Change) -> str:
    interval = f" ({wording.interval(change)})" if change.interval else ""
    times = f"{figure(change.base_us)} to {figure(change.new_us)} µs"
    return f"{change.metric} {times}, {percent(change.change)}{interval}"
