"""A comparison as JUnit XML: a suite for each operator and backend, and a test for each case."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TextIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ...compare.verdicts import Change, Comparison, Entry, Verdict
from ..figures import figure, percent
from . import wording


def write(comparison: Comparison, stream: TextIO, every_row: bool) -> None:
    suites: dict[str, list[Entry]] = defaultdict(list)
    for entry in comparison.entries:
        suites[f"{entry.op}.{entry.backend}"].append(entry)

    root = Element("testsuites", _totals(comparison.entries), name="kbench")
    for name, entries in suites.items():
        suite = SubElement(root, "testsuite", _totals(entries), name=name)
        for entry in entries:
            test = SubElement(suite, "testcase", classname=name, name=entry.case)
            message = f"{entry.verdict.value}: {entry.reason or '; '.join(map(_describe, entry.changes))}"
            if tag := _tag(entry):
                SubElement(test, tag, message=message.removesuffix(": "))
        SubElement(suite, "system-out").text = "\n".join([wording.subject(comparison), *comparison.notes])
    indent(root)
    stream.write('<?xml version="1.0" encoding="UTF-8"?>\n')
    stream.write(tostring(root, encoding="us-ascii").decode() + "\n")  # ASCII is UTF-8 in any locale


def _tag(entry: Entry) -> str | None:
    if entry.fails:
        return "failure"
    return "skipped" if entry.verdict in (Verdict.INCONCLUSIVE, Verdict.MISSING) else None


def _totals(entries: Iterable[Entry]) -> dict[str, str]:
    tags = Counter(map(_tag, entries))
    return {
        "tests": str(tags.total()),
        "failures": str(tags["failure"]),
        "errors": "0",
        "skipped": str(tags["skipped"]),
    }


def _describe(change: Change) -> str:
    interval = f" ({wording.interval(change)})" if change.interval else ""
    times = f"{figure(change.base_us)} to {figure(change.new_us)} µs"
    return f"{change.metric} {times}, {percent(change.change)}{interval}"
