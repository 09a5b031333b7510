"""Failures with one cause are one group, with what they share."""

import math

import pytest

from kbench.explain.conditions import guess
from kbench.model.layouts import format_shape
from kbench.results.groups import group_problems
from kbench.results.schema import Row
from tests.support.checks import SUB

CASES = [case for case in SUB.cases().values() if case.in_suite("default", "cuda")]


def rows_where(fails):
    return [
        Row(
            op="sub",
            case=case.id,
            backend="mine",
            dtype=case.dtype,
            shape=format_shape(case.shape),
            layout=case.layout,
            **({"status": "fail", "cause": "wrong-values", "detail": f"{index} differ"} if fails(case) else {}),
        )
        for index, case in enumerate(CASES)
        if not case.raises
    ]


@pytest.mark.parametrize(
    ("fails", "shared"),
    [
        (lambda case: math.prod(case.shape) % 1024, "the length is not a multiple of 1024"),
        (
            lambda case: (case.shape and case.shape[-1] % 16) or not case.shape,
            "the last dimension is not a multiple of 16",
        ),
        (lambda case: math.prod(case.shape) > 2**20, "the length is over 1,048,576"),
        (lambda case: case.dtype in ("fp16", "bf16"), "the dtype is fp16 or bf16"),
        (lambda case: "transposed" in case.layouts, "the layout is transposed"),
        (lambda case: case.layout != "contiguous", "an operand is not contiguous"),
        (lambda case: case.point.get("values") == "special", "the id has special"),
        (lambda case: case.dtype == "int8" and math.prod(case.shape) % 2, "the dtype is int8 and the length is odd"),
        (lambda case: case.dtype == "int8" or case.layout == "padded", "the dtype is int8, or the layout is padded"),
        (lambda case: len(case.id) % 2 + hash(case.shape) % 2 == 1, ""),
        (lambda case: True, ""),
    ],
)
def test_a_group_says_what_its_failures_share(fails, shared):
    (group,) = group_problems(rows_where(fails), ["fail"])
    assert (guess(group.rows, group.passed) or [""])[0] == shared


def sizes_of_groups(status, *kinds):
    rows = [Row(op="a", case=str(number), backend="b", status=status, **each) for number, each in enumerate(kinds)]
    return [len(group.rows) for group in group_problems(rows, [status])]


def test_causes_stay_apart_whatever_their_words():
    wrong, stale = {"cause": "wrong-values"}, {"cause": "stale-result", "detail": "1"}
    assert sizes_of_groups("fail", wrong | {"detail": "1"}, wrong | {"detail": "2"}, stale) == [2, 1]


def test_exceptions_are_grouped_by_their_type_and_line():
    raised = {"cause": "exception", "error": "KeyError", "location": "my.py:3"}
    others = raised | {"detail": "other words"}, raised | {"location": "my.py:4"}, raised | {"error": "ValueError"}
    assert sizes_of_groups("error", raised, *others) == [2, 1, 1]


def test_each_reason_for_a_skip_is_shown_but_not_each_size():
    declined, large = {"cause": "not-implemented"}, {"cause": "too-large"}
    assert sizes_of_groups("skip", *(each | {"detail": x} for each in (declined, large) for x in "12")) == [1, 1, 2]


def test_the_failures_of_a_file_with_no_causes_are_still_grouped():
    assert sizes_of_groups("fail", *({"detail": x} for x in ("wrong values: 1", "wrong values: 2", "other"))) == [2, 1]
