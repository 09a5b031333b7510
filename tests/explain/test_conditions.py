"""Guesses at the condition that separates a kernel's failing cases from its passing ones."""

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
