"""A cause is named only if the wrong elements follow it, however much the kernel varies from run to run."""

from itertools import count

import pytest
import torch

from kbench.check.guards.guard import Timed
from kbench.check.trials import TRIALS, fails_only_with
from kbench.model.detail import describe
from kbench.model.outcome import Cause, Stage
from kbench.model.stops import WrongResult
from kbench.model.timer import Replay
from kbench.spec import Op, Tensor, sweep
from tests.support.checks import check, last_outcome, one_call, outcomes

X = Tensor((9, 65), "fp32", "padded")
TRAINED = Tensor((9, 65), "fp32", requires_grad=True)


def row_sum(x):
    return x.sum(1)


def jitter(kind, seed):
    """Returns a function that draws the next call's deviation for a result, from -1 to 1."""
    calls, generator = count(), torch.Generator().manual_seed(seed)
    return {
        "each element": lambda y: 2 * torch.rand(y.shape, generator=generator) - 1,
        "all together": lambda y: 2 * torch.rand((), generator=generator) - 1,
        "coin": lambda y: 2 * torch.randint(2, (), generator=generator) - 1,
        "periodic": lambda y: -1 if next(calls) % (seed + 2) else 1,
        "one call": lambda y: int(next(calls) == seed + 3),
        "drift": lambda y: min(next(calls) / 40, 1),
    }[kind]


JITTERS = ["each element", "all together", "coin", "periodic", "one call", "drift"]


@pytest.mark.parametrize("kind", JITTERS)
@pytest.mark.parametrize("size", [1e-6, 0.3, 0.8])
@pytest.mark.parametrize("rows", [slice(None), slice(1)], ids=["all", "one"])
def test_a_wrong_kernel_that_also_jitters_has_plain_wrong_values(kind, size, rows):
    for seed in range(5):

        def kernel(x, draw=jitter(kind, seed)):  # noqa: B008
            result = row_sum(x)
            result[rows] += 1 + size * draw(result[rows])
            return result

        outcome = last_outcome(one_call(row_sum, X), kernel)
        assert (outcome.cause, outcome.findings) == (Cause.WRONG_VALUES, ()), describe(outcome)


def with_neighbour(x, offset):
    """Returns the element at an offset from the start of a tensor, which may lie outside its storage."""
    storage = torch._C._construct_storage_from_data_pointer(x.data_ptr() + 4 * offset, x.device, 4)
    return x.new_empty(0).set_(storage, 0, (), ())


def leaves_a_row(x):
    result = x.new_empty(len(x))
    result[1:] = row_sum(x[1:])
    return result


@pytest.mark.parametrize("kind", JITTERS)
@pytest.mark.parametrize(
    ("faulty", "cause", "words"),
    [
        (lambda x: x.new_empty(len(x)) + row_sum(x), Cause.UNINITIALISED_READ, "torch.empty"),
        (lambda x: x.new_empty(len(x)) - x.new_empty(len(x)).exp() + row_sum(x), Cause.UNINITIALISED_READ, "empty"),
        (lambda x: row_sum(x) + with_neighbour(x, -1), Cause.STRAY_READ, "before or after"),
        (lambda x: row_sum(x) + with_neighbour(x, 65), Cause.STRAY_READ, "gaps"),
        (leaves_a_row, Cause.UNWRITTEN_OUTPUT, "got no value"),
    ],
)
def test_a_real_cause_shows_through_jitter(faulty, cause, words, kind):
    draw = jitter(kind, 0)

    def kernel(x):
        result = faulty(x)
        result[1:] = (result[1:] * (1 + 2e-7 * draw(result[1:]))).view(torch.int32).bitwise_and(-2).view(x.dtype)
        return result

    outcome = last_outcome(one_call(row_sum, X), kernel)
    assert outcome.cause is cause and words in describe(outcome), describe(outcome)


def test_a_cause_of_a_few_wrong_elements_is_not_given_for_all():
    def kernel(x):
        result = row_sum(x) + 1
        result[0] += with_neighbour(x, -1)
        return result

    assert last_outcome(one_call(row_sum, X), kernel).cause is Cause.WRONG_VALUES


def test_a_fault_that_moves_from_call_to_call_is_nondeterministic():
    calls = count()

    def kernel(x):
        result = row_sum(x)
        result[next(calls) % 9] = 0
        return result

    outcome = last_outcome(one_call(row_sum, X), kernel)
    assert outcome.cause is Cause.NONDETERMINISTIC and "other elements" in describe(outcome)


@pytest.mark.parametrize("wrong_calls", [{1}, {1, 4}, {1, 4, 7, 10}, {1, 2, 3, 4}, {0, 1, 2}, {2, 5}], ids=str)
def test_a_passing_fault_is_not_blamed_on_what_was_changed_at_the_time(wrong_calls):
    calls = count()
    outcome = last_outcome(one_call(row_sum, X), lambda x: row_sum(x) + (next(calls) in wrong_calls))
    assert outcome.cause in (Cause.WRONG_VALUES, Cause.NONDETERMINISTIC), describe(outcome)


@pytest.mark.parametrize("period", range(1, 8))
def test_a_fault_on_every_nth_call_follows_no_condition(period):
    for phase in range(period):

        def is_wrong(calls=count(phase)):  # noqa: B008
            return next(calls) % period == 0

        assert not fails_only_with(is_wrong, is_wrong)


def test_a_race_that_is_lost_half_of_the_time_follows_its_condition():
    assert fails_only_with(iter([True, False] * len(TRIALS)).__next__, lambda: False)


def relu_into(x, out):
    return out.copy_(x.relu())


def write_rows(cache, rows, new):
    cache[rows] = new


def writes_a_further_row(cache, rows, new):
    cache[(rows + 1) % len(cache)] = new
    cache[rows] = new


ZEROS = Tensor((9, 65), "fp32", values=[0.0] * 585)
CACHE = Tensor((64, 8), "fp32"), Tensor((1,), "int64", arrange=lambda x: x % 64), Tensor((1, 8), "fp32")


@pytest.mark.parametrize(
    ("op", "kernel", "cause"),
    [
        (one_call(torch.relu_, X), lambda x: x.relu_().mul_(2), Cause.WRONG_VALUES),
        (one_call(relu_into, X, ZEROS), lambda x, out: out.copy_(x), Cause.WRONG_VALUES),
        (one_call(relu_into, X, ZEROS), lambda x, out: out.copy_(x * (x > 1)).abs_(), Cause.WRONG_VALUES),
        (one_call(relu_into, X, ZEROS), lambda x, out: (relu_into(x[1:], out[1:]), out)[1], Cause.UNWRITTEN_OUTPUT),
        (one_call(write_rows, *CACHE), writes_a_further_row, Cause.STRAY_WRITE),
    ],
)
def test_an_element_that_has_its_old_value_may_have_been_written(op, kernel, cause):
    outcome = last_outcome(op, kernel)
    assert outcome.cause is cause, describe(outcome)


def test_an_earlier_case_that_fails_only_once_explains_no_later_one():
    op, small_calls = Op(row_sum, sweeps=[sweep("a", shape=[(2, 8), (9, 65)])]), []

    def kernel(x):
        if len(x) == 9:
            small_calls[:] = [1]
            return row_sum(x) + 1
        return row_sum(x) + (small_calls.pop() if small_calls else 0)

    small, large = outcomes(op, kernel).values()
    assert (small.cause, large.cause, large.findings) == (None, Cause.WRONG_VALUES, ())


def doubling(backward):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)

    Double.backward = staticmethod(lambda ctx, grad: backward(grad))
    return lambda x: Double.apply(x)


def test_a_layout_is_not_blamed_for_the_values_that_came_with_it():
    outcome = last_outcome(one_call(lambda x: 2 * x, TRAINED), doubling(lambda g: 2 * g + (g[0] == g[1]).all()))
    assert (outcome.cause, outcome.findings) == (Cause.WRONG_VALUES, ("the incoming gradient was broadcast",))


def test_a_layout_is_blamed_for_an_exception():
    outcome = last_outcome(one_call(lambda x: 2 * x, TRAINED), doubling(lambda g: 2 * g.view(-1).view(g.shape)))
    assert (outcome.cause, outcome.stage) == (Cause.EXCEPTION, Stage.KERNEL)
    assert outcome.findings == ("it is right for a contiguous incoming gradient, and this one is transposed",)


@pytest.mark.parametrize("fault", ["those values", "one replay"])
def test_a_graph_is_not_blamed_for_what_does_not_follow_it(fault):
    op, result, replays = one_call(torch.neg, X), torch.zeros(9, 65), count()
    hard = []

    def kernel(x):
        return -x + any(torch.equal(x, each) for each in hard)

    checker = check(op, op.cases()["a"], kernel)
    inputs = checker.fixture.guarded.inputs

    def replay():
        is_first = next(replays) == 0
        if is_first and fault == "those values":
            hard.append(inputs.args[0].clone())
        result.copy_(kernel(*inputs.args) + (is_first and fault == "one replay"))

    with pytest.raises(WrongResult) as wrong:
        checker.check_after_timing(Timed(inputs, Replay(replay, result)))
    assert wrong.value.outcome.cause is Cause.WRONG_VALUES
