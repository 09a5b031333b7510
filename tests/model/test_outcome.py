"""Outcomes, their words, and the values that result files hold of them."""

import re

import pytest

from kbench.model.detail import FAILURES, REMARKS, describe
from kbench.model.outcome import Cause, Location, Outcome, Remark, Stage, WrongElements
from tests.support.commands import ROOT

WRONG = WrongElements(2, 1200, (1, 3), 0.5, 1.5)


@pytest.mark.parametrize(
    ("outcome", "detail"),
    [
        (Outcome(), ""),
        (
            Outcome(remarks=(Remark.INTERPRETED, Remark.VARIES)),
            "under Triton's interpreter; differs from run to run, within rounding",
        ),
        (
            Outcome(Cause.STALE_RESULT, "on call 3", WRONG._replace(output="out"), findings=("and more",), margin=2.54),
            "stale result: on call 3, in out, 2 of 1,200 elements differ; first at [1, 3]: got 0.5, expected 1.5; "
            "2.5 times the error that rounding explains; and more",
        ),
        (
            Outcome(Cause.WRONG_VALUES, elements=WRONG, margin=1.37e24),
            "wrong values: 2 of 1,200 elements differ; first at [1, 3]: got 0.5, expected 1.5; "
            "1.4e+24 times the error that rounding explains",
        ),
        (
            Outcome(Cause.UNWRITTEN_OUTPUT, elements=WRONG._replace(state="poisoned"), margin=9),
            "output left unwritten: 2 of 1,200 elements of the result got no value; first at [1, 3]",
        ),
        (
            Outcome(
                Cause.EXCEPTION, "{a}", stage=Stage.KERNEL, error="KeyError", location=Location("my.py", 3, "f(x)")
            ),
            "KeyError while running the kernel: {a} (my.py, line 3: f(x))",
        ),
        (Outcome(Cause.TIMEOUT, stage=Stage.TIMING, timeout_s=4.0), "timed out after 4 s while timing"),
        (Outcome(Cause.CRASHED, stage=Stage.STARTING), "the worker stopped answering while starting"),
        (Outcome(Cause.KILLED, attempts=3), "the worker was killed, and Ray's own too, in the last of 3 attempts"),
        (Outcome(Cause.BUILD_FAILED, "error: x", subject="cpu"), "the cpu backend did not build: error: x"),
        (Outcome(Cause.NOT_IMPLEMENTED), "not implemented"),
    ],
)
def test_the_wording_of_a_detail(outcome, detail):
    assert describe(outcome) == detail


def test_every_failure_remark_and_stage_has_words():
    assert set(FAILURES) == {cause for cause in Cause if cause.status == "fail"}
    assert set(REMARKS) == set(Remark)
    assert len({describe(Outcome(Cause.OUT_OF_MEMORY, stage=stage)) for stage in Stage}) == len(Stage)


def test_the_manual_lists_each_cause_with_its_status_and_every_remark_and_stage():
    page = (ROOT / "docs/results.md").read_text()
    listed = re.findall(r"^\| `([a-z0-9-]+)` \| `(fail|error|skip)` \|", page, re.MULTILINE)
    assert listed == [(cause.value, cause.status) for cause in Cause]
    assert [each.value for each in (*Remark, *Stage) if f"`{each.value}`" not in page] == []
