"""Renders a run as terminal tables, Markdown, JSON or JUnit XML."""

import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, get_args

from ...model.outcome import Status
from ...model.text import count
from ...results.groups import BROKEN, MAX_GROUPS_SHOWN, group_problems
from ...results.rows import as_record
from ...results.schema import Row, by_kernel
from ...results.status import ExitStatus
from ...runs.session import Run
from .. import timings
from ..console import make_console
from ..documents import JUnitResult, JUnitTest, json_document, junit_document, markdown_table, markdown_text
from ..documents import markdown_code as code
from ..failures import print_failures
from ..inspection import print_kernels
from ..repeat import repeat_command
from ..solutions import scores
from ..summary import ALL_ROWS_ADVICE, describe_margin, describe_speedups, print_summary, tally
from .wording import why_not_judged

_HEADLINES = {
    ExitStatus.PASSED: "PASS",
    ExitStatus.FAILED: "FAIL",
    ExitStatus.NOT_JUDGED: "NOT JUDGED",
    ExitStatus.INTERRUPTED: "INTERRUPTED",
}


def as_table(run: Run, every_row: bool) -> str:
    console = make_console()
    with console.capture() as captured:
        hides_rows = timings.print_timings(console, run.rows, every_row)
        hides_rows |= print_kernels(console, run.rows, every_row)
        hides_rows |= print_failures(console, run.rows, every_row, run.scripts, run.hints)
        print_summary(console, run.rows, hides_rows)
    return captured.get()


def as_markdown(run: Run, every_row: bool) -> str:
    return "\n\n".join(_markdown_blocks(run, every_row)) + "\n"


def _markdown_blocks(run: Run, every_row: bool) -> Iterator[str]:
    yield f"## kbench: {_HEADLINES[run.ending.status]}"
    yield f"**{', '.join(tally(run.rows).values()) or 'No rows'}.**"
    if notes := list(filter(None, [why_not_judged(run), *run.plan.notes])):
        yield "\n".join(f"- {markdown_text(note)}" for note in notes)
    for name, lines in scores(run.rows):
        yield f"{code(name)}: {markdown_text('. '.join(lines))}."
    totals = [_total_cells(rows) for rows in by_kernel(run.rows).values()]
    yield markdown_table(["op", "backend", "rows", "speedup over torch"], ["worst margin"], totals)

    hides_rows = False
    for title, statuses in (("Failures and errors", BROKEN), ("Skips", ("skip",))):
        if groups := group_problems(run.rows, statuses, every_row):
            shown = groups if every_row else groups[:MAX_GROUPS_SHOWN]
            hides_rows |= len(shown) < len(groups)
            cells = (_failure_cells(rows, run.hints.get(rows[0].key, "")) for rows, _ in shown)
            yield f"### {title}"
            yield markdown_table(["op", "backend", "case", "cause", "detail"], [], cells)

    tables = timings.timing_tables(run.rows, every_row)
    for table in tables:
        yield f"### {markdown_text(table.title)}"
        cells = ([code(str(label)), *map(str, figures)] for label, *figures in table.lines)
        yield markdown_table(["case"], [" ".join(header.split()) for header in table.headers], cells)
    yield from map(markdown_text, timings.legend(tables))
    if hides_rows or any(table.hides_rows for table in tables):
        yield markdown_text(ALL_ROWS_ADVICE)


def _total_cells(rows: Sequence[Row]) -> list[str]:
    counts = ", ".join(tally(rows).values())
    speedups, margin = describe_speedups(rows), describe_margin(rows)
    return [code(rows[0].op), code(rows[0].backend), counts, speedups or "-", margin or "-"]


def _failure_cells(rows: Sequence[Row], hint: str) -> list[str]:
    first, *others = rows
    case = code(first.case)
    if others:
        case += f" and {count(len(others), 'other')}"
    detail = [code(first.detail)]
    if hint:
        detail.append(markdown_text(f"It fails only when {hint}."))
    if first.is_broken:
        detail.append(f"To repeat it: {code(repeat_command(first))}")
    return [code(first.op), code(first.backend), case, code(first.cause), " ".join(detail)]


def as_json(run: Run, every_row: bool) -> str:
    """Renders every row of a run as JSON. Scripts read it, so add keys and never redefine one."""
    counts = Counter(row.status for row in run.rows)
    head = {
        "passed": run.ending.status is ExitStatus.PASSED,
        "counts": {status: counts[status] for status in get_args(Status)},
    }
    return json_document(head, "rows", list(map(_json_row, run.rows)))


def _json_row(row: Row) -> dict[str, Any]:
    """Returns a row's columns with the largest double in place of infinity, which JSON lacks."""
    return {name: sys.float_info.max if value == math.inf else value for name, value in as_record(row).items()}


def as_junit(run: Run, every_row: bool) -> str:
    """Renders a run as JUnit XML, with a suite for each operator and backend and a test for each row."""
    tests = list(map(_junit_test, run.rows))
    if reason := why_not_judged(run):  # a report of skips alone would show as a success
        tests.append(JUnitTest("kbench", "run", "error", "not-judged", reason))
    return junit_document(tests, run.plan.notes)


def _junit_test(row: Row) -> JUnitTest:
    results: dict[Status, JUnitResult] = {"fail": "failure", "error": "error", "skip": "skipped"}
    advice = f"To repeat it: {repeat_command(row)}" if row.is_broken else ""
    return JUnitTest(f"{row.op}.{row.backend}", row.case, results.get(row.status), row.cause, row.detail, advice)


RENDERERS = {"table": as_table, "markdown": as_markdown, "json": as_json, "junit": as_junit}
