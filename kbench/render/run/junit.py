"""A run as JUnit XML: a suite for each operator and backend, and a test for each row."""

from ...results.schema import Row
from ...runs.session import Run
from ..documents import JUnitTest, junit_document
from ..repeat import repeat_command
from .wording import shortfall


def render(run: Run, every_row: bool) -> str:
    tests = list(map(_test, run.rows))
    if reason := shortfall(run):  # a report of skips alone would show as a success
        tests.append(JUnitTest("kbench", "run", "error", "not-judged", reason))
    return junit_document(tests, run.plan.notes)


def _test(row: Row) -> JUnitTest:
    suite = f"{row.op}.{row.backend}"
    if row.is_broken:
        result = JUnitTest(suite, row.case, "failure", row.cause, row.detail, f"To repeat it: {repeat_command(row)}")
        return result._replace(result="error") if row.status == "error" else result
    return JUnitTest(suite, row.case, "skipped" if row.status == "skip" else None, row.cause, row.detail)
