import pytest

from kbench.results.schema import Row
from kbench.results.status import exit_status


def rows(**by_backend):
    made = (
        Row(backend=backend, status=word.partition(":")[0], remarks=word.partition(":")[2])
        for backend, words in by_backend.items()
        for word in words.split()
    )
    return list(made)


@pytest.mark.parametrize(
    ("given", "status"),
    [
        ({}, 0),
        ({"mine": "pass skip"}, 0),
        ({"mine": "pass fail"}, 1),
        ({"mine": "skip", "cpu": "error"}, 1),
        ({"cpu": "skip skip"}, 2),
        ({"cpu": "pass", "interpret": "skip"}, 0),
        ({"cpu": "pass", "mine": "skip"}, 2),
        ({"mine": "pass:empty pass:refused skip"}, 2),
        ({"mine": "pass:empty"}, 2),
        ({"cpu": "pass", "mine": "pass:empty pass:refused"}, 2),
        ({"cpu": "pass:empty"}, 2),
        ({"cpu": "pass", "interpret": "pass:empty"}, 0),
        ({"mine": "pass:refused"}, 0),
    ],
)
def test_exit_status(given, status):
    ending = exit_status(rows(**given), ["mine"])
    assert (ending.status, bool(ending.reason)) == (status, status == 2)


def test_an_interruption_comes_before_a_failure():
    assert exit_status(rows(mine="fail"), [], interrupted=True).status == 130


def test_a_pass_for_one_operator_says_nothing_of_another():
    both = [Row(op="a", backend="mine"), Row(op="b", backend="mine", status="skip")]
    assert "nothing of mine for b was checked" in exit_status(both, ["mine"]).reason


@pytest.mark.parametrize(
    ("op", "forward", "backwards", "reason"),
    [
        ("a", "pass", ["skip", "skip"], "nothing of the backward of mine was checked"),
        ("a", "skip", ["pass"], "nothing of the forward of mine was checked"),
        ("a", "pass", ["skip", "pass"], ""),
        ("torch:softmax", "pass", ["skip"], ""),
    ],
)
def test_a_pass_in_one_direction_says_nothing_of_the_other(op, forward, backwards, reason):
    cases = {"x": forward, **{f"{number}/backward": each for number, each in enumerate(backwards)}}
    ending = exit_status([Row(op=op, case=x, backend="mine", status=each) for x, each in cases.items()], ["mine"])
    assert (ending.status, ending.reason.partition(":")[0]) == (2 if reason else 0, reason)
