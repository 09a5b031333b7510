"""A comparison as JUnit XML: a suite for each operator and backend, and a test for each case."""

import html
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TextIO

from ...compare.verdicts import Change, Comparison, Entry, Verdict
from ..figures import figure, percent
from . import wording

_UNDECIDED = (Verdict.INCONCLUSIVE, Verdict.MISSING)


def write(comparison: Comparison, stream: TextIO, every_row: bool) -> None:
    suites: dict[str, list[Entry]] = defaultdict(list)
    for entry in comparison.entries:
        suites[f"{entry.op}.{entry.backend}"].append(entry)

    context = _escape("\n".join([wording.subject(comparison), *comparison.notes]))
    stream.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="kbench" {_totals(comparison.entries)}>\n')
    for place, (name, entries) in enumerate(suites.items()):
        suite = _escape(name)
        stream.write(f'  <testsuite name="{suite}" {_totals(entries)}>\n')
        stream.writelines(_test(suite, entry) for entry in entries)
        stream.write(f"    <system-out>{context}</system-out>\n" * (place == 0) + "  </testsuite>\n")
    stream.write("</testsuites>\n")


def _test(suite: str, entry: Entry) -> str:
    start = f'    <testcase classname="{suite}" name="{_escape(entry.case)}"'
    if not (tag := _tag(entry)):
        return f"{start}/>\n"
    cause = entry.reason or "; ".join(map(_describe, wording.shown_changes(entry, every_row=False)))
    return f'{start}><{tag} message="{entry.verdict.value}: {_escape(cause)}"/></testcase>\n'


def _escape(text: str) -> str:
    """To ASCII, which is UTF-8 in any locale. Control characters were spelt out when the text was read."""
    return html.escape(text).encode("ascii", "xmlcharrefreplace").decode()


def _tag(entry: Entry) -> str | None:
    if entry.fails:
        return "failure"
    return "skipped" if entry.verdict in _UNDECIDED else None


def _totals(entries: Iterable[Entry]) -> str:
    tags = Counter(map(_tag, entries))
    return f'tests="{tags.total()}" failures="{tags["failure"]}" errors="0" skipped="{tags["skipped"]}"'


def _describe(change: Change) -> str:
    interval = f" ({wording.interval(change)})" if change.interval else ""
    times = f"{figure(change.base_us)} to {figure(change.new_us)} µs"
    return f"{change.metric} {times}, {percent(change.change)}{interval}"
