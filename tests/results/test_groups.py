"""Failures with one cause form one group."""

from kbench.results.groups import group_problems
from kbench.results.schema import Row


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
