"""Builds JSON, JUnit XML and Markdown for runs and comparisons, escaping the user's text in each."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple
from xml.etree import ElementTree

from ..model.detail import MAX_DETAIL_CHARACTERS
from ..model.text import one_line

JUnitResult = Literal["failure", "error", "skipped"]

# Indenting makes the json module several times slower, and nobody reads a longer document by eye.
_MAX_INDENTED_ITEMS = 5000
_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&#!@^]|:(?=\S)|(?<=www)\.|^[-+=]|(?<=^\d)[.)]", re.IGNORECASE)


def json_document(head: dict[str, Any], name: str, items: Sequence[Any]) -> str:
    """Returns one JSON object with the keys of `head`, followed by `items` under the key `name`."""
    return json.dumps({**head, name: items}, indent=2 if len(items) <= _MAX_INDENTED_ITEMS else None) + "\n"


class JUnitTest(NamedTuple):
    """One <testcase> element of a JUnit report."""

    suite: str
    name: str
    result: JUnitResult | None = None  # None for a pass
    kind: str = ""
    message: str = ""
    advice: str = ""


def junit_document(tests: Sequence[JUnitTest], notes: Sequence[str]) -> str:
    """Returns tests as JUnit XML, grouped by suite. `notes` become the <system-out> of the first suite."""
    suites: dict[str, list[JUnitTest]] = defaultdict(list)
    for test in tests:
        suites[test.suite].append(test)
    root = ElementTree.Element("testsuites", _totals("kbench", tests))
    del root.attrib["skipped"]  # the schema has it only for a single suite
    for name, members in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", _totals(name, members))
        for test in members:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=one_line(test.name))
            if test.result:
                result = ElementTree.SubElement(case, test.result, type=test.kind, message=test.message)
                result.text = f"{test.message}\n{one_line(test.advice)}".strip()  # some readers show only this
    if len(root) and notes:
        ElementTree.SubElement(root[0], "system-out").text = "\n".join(map(one_line, notes))
    ElementTree.indent(root)
    # In ASCII, which is UTF-8 in any locale.
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "us-ascii").decode()}\n'


def _totals(name: str, tests: Sequence[JUnitTest]) -> dict[str, str]:
    results = Counter(test.result for test in tests)
    counts = {"failures": results["failure"], "errors": results["error"], "skipped": results["skipped"]}
    return {"name": name, "tests": str(len(tests)), **{key: str(number) for key, number in counts.items()}}


def markdown_table(left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Returns a Markdown table. `left` and `right` are the headers of its left- and right-aligned columns."""
    rule = ["---"] * len(left) + ["---:"] * len(right)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [[*left, *right], rule, *rows])


def markdown_code(text: str) -> str:
    """Formats text as a code span that is safe in a cell of a Markdown table."""
    if not text:
        return ""
    text = one_line(text, 2 * MAX_DETAIL_CHARACTERS).replace("|", "\\|")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def markdown_text(text: str) -> str:
    """Escapes text so that GitHub reads no markup, link, mention or emoji into it."""
    return _MARKUP.sub(r"\\\g<0>", text)
