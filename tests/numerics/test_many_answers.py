"""Quantised results, tied indices, and operators that bring a judge."""

import random

import pytest
import torch
import torch.nn.functional as F

from kbench.model.detail import describe
from kbench.model.outcome import Cause
from kbench.spec import Tensor, between
from tests.check.guards.tables import is_dropout
from tests.support.checks import DEVICES, last_outcome, one_call

E4M3 = torch.float8_e4m3fn
ROWS = Tensor((64, 512), "bf16")


def step(x, top=127):
    return x.float().abs().amax(-1, keepdim=True) / top


def by_division(x, top=127):
    return x.float() / step(x, top)


def by_reciprocal(x, top=127):
    return x.float() * (1 / step(x, top))


def chopped(x):
    return (x.view(torch.int32) & -(1 << 20)).view(torch.float32)


def int8(x):
    return by_division(x).round().to(torch.int8)


def fp8(x):
    return by_division(x, 448).clamp(-448, 448).to(E4M3), step(x, 448)


def dequantised(x):
    return by_division(x).round() * step(x)


def off_by_one(x):
    made = int8(x)
    made.view(-1)[(by_division(x).frac().abs() - 0.2).abs().argmin()] += 1
    return made


def ties_away(x):
    return (x.float() + 0.5 * x.sign()).to(torch.int32)


QUANTISERS = [
    (int8, lambda x: by_reciprocal(x).round().to(torch.int8), True),
    (int8, lambda x: by_reciprocal(x).to(torch.int8), False),
    (int8, off_by_one, False),
    (fp8, lambda x: (by_reciprocal(x, 448).clamp(-448, 448).to(E4M3), step(x, 448)), True),
    (fp8, lambda x: (chopped(by_division(x, 448)).to(E4M3), step(x, 448)), False),
    (fp8, lambda x: (fp8(x)[0], step(x, 448) * 1.001), False),
    (dequantised, lambda x: by_reciprocal(x).round() * step(x), True),
    (dequantised, lambda x: by_reciprocal(x).floor() * step(x), False),
    (lambda x: (x * 21.7).round().int(), lambda x: (x.float() * 21.7).round().int(), True),
    (lambda x: (x * 21.7).round().int(), lambda x: (x.float() * 21.7).floor().int(), False),
    (lambda x: x.float() / 3 > 0.5, lambda x: x.float() >= 1.5, True),
    (lambda x: x.float() / 3 > 0.5, lambda x: x.float() > 1.49, False),
    # Nothing is rounded before these steps, so nothing can move them.
    (lambda x: (x * 4).round().int(), lambda x: ties_away(x * 4), False),
    (lambda x: x.float().round().sum(-1).int(), lambda x: x.float().round().sum(-1).int() - 1, False),
    (lambda x: x.to(E4M3), lambda x: (x.float() * 1.0001).to(E4M3), False),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("reference", "kernel", "is_right"), QUANTISERS)
def test_a_step_may_differ_only_where_rounding_can_move_it(reference, kernel, is_right, device):
    outcome = last_outcome(one_call(reference, ROWS), kernel, device, timed=False)
    assert outcome.cause is (None if is_right else Cause.WRONG_VALUES), describe(outcome)
    assert not is_right or device != "cpu" or outcome.max_error > 0  # or this would test nothing


def test_an_exact_table_allows_no_step():
    assert last_outcome(one_call(int8, ROWS, precision="exact"), QUANTISERS[0][1]).cause is Cause.WRONG_VALUES


def last_first(x, k=None):
    """Sorts downwards, and prefers the last of equal values."""
    values, places = x.flip(-1).sort(dim=-1, descending=True, stable=True)
    return values[..., :k], x.shape[-1] - 1 - places[..., :k]


def one_twice(x):
    values = x.topk(4).values
    return values, (x[:, None, :] == values[:, :, None]).int().argmax(-1)


def routed(x, top=lambda x: x.topk(4)):
    """What is gathered by the indices differs between tied ones."""
    indices = top(x)[1]
    return (x * torch.arange(x.shape[1], device=x.device)).gather(1, indices), indices.int()


def half_precise_scores(x):
    return (x.float() / 7).sin().softmax(-1).to(x.dtype)


TIES = [
    (lambda x: x.topk(4), lambda x: last_first(x, 4), True),
    (lambda x: x.topk(4), one_twice, False),
    (lambda x: x.topk(4), lambda x: (x.topk(4).values, last_first(x, 5)[1][:, 1:]), False),
    (lambda x: x.topk(4).indices, lambda x: last_first(x, 4)[1] - x.shape[1], False),
    (lambda x: x.topk(9, sorted=False), lambda x: tuple(each.flip(-1) for each in last_first(x, 9)), True),
    (lambda x: x.topk(9), lambda x: tuple(each.flip(-1) for each in last_first(x, 9)), False),
    (lambda x: x.argmax(-1), lambda x: last_first(x)[1][:, 0].clone(), True),
    (lambda x: x.argmax(), lambda x: last_first(x.flatten())[1][0].clone(), True),
    (lambda x: x.max(0, keepdim=True), lambda x: tuple(each.t() for each in last_first(x.t(), 1)), True),
    (lambda x: x.argsort(descending=True), lambda x: last_first(x)[1], True),
    (lambda x: x.argsort(descending=True)[:, :3].int(), lambda x: last_first(x, 3)[1].int(), True),
    (lambda x: x.argsort(descending=True, stable=True), lambda x: last_first(x)[1], False),
    (lambda x: torch.stack([row.argmax() for row in x]), lambda x: last_first(x)[1][:, 0].clone(), True),
    (routed, lambda x: routed(x, lambda x: last_first(x, 4)), True),
    (routed, lambda x: (routed(x)[0], last_first(x, 4)[1].int()), False),
    (lambda x: half_precise_scores(x).topk(4).indices, lambda x: last_first((x.float() / 7).sin(), 4)[1], True),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("reference", "kernel", "is_right"), TIES)
def test_tied_indices_may_differ_if_they_are_distinct_and_pick_equal_values(reference, kernel, is_right, device):
    outcome = last_outcome(one_call(reference, Tensor((32, 256), "bf16", values="duplicates")), kernel, device)
    assert outcome.cause is (None if is_right else Cause.WRONG_VALUES), describe(outcome)


def test_a_gradient_follows_the_kernels_own_choice_among_ties():
    op = one_call(lambda x: x.topk(4), Tensor((8, 256), "fp32", values="duplicates", requires_grad=True))
    assert last_outcome(op, lambda x: last_first(x, 4)).cause is None
    assert last_outcome(op, lambda x: (x.topk(4).values, last_first(x, 4)[1])).cause is Cause.WRONG_VALUES


def test_scores_that_rounding_cannot_tell_apart_are_tied():
    op = one_call(lambda x: (x * 1e-6).exp().argmax(-1), Tensor((32, 64), "fp32", values=between(0, 1)))
    assert last_outcome(op, lambda x: x.argmax(-1)).cause is None
    assert last_outcome(one_call(lambda x: x.exp().argmax(-1), ROWS), lambda x: x.argmin(-1)).cause


X = Tensor((9, 65), "fp32")


def leaves_a_row(x):
    out = torch.empty_like(x)
    out[1:] = F.dropout(x[1:])
    return out


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("judge", "kernel", "words"),
    [
        (is_dropout, lambda x: 2 * x * (torch.rand_like(x) < 0.5), ""),
        (is_dropout, lambda x: x * (torch.rand_like(x) < 0.5), "the judge says: an element is neither"),
        (is_dropout, lambda x: F.dropout(x).half(), "wrong dtype"),
        (is_dropout, lambda x: F.dropout(x, inplace=True), "may_overwrite"),
        (lambda got, expected, x: torch.equal(got, x), F.dropout, "the judge returned False"),
        (lambda got, expected, x: None, leaves_a_row, "output left unwritten"),
        (
            lambda got, expected, x: got.nope,
            F.dropout,
            "a mistake in the table: AttributeError while running the judge",
        ),
    ],
)
def test_a_judge_decides_the_values_and_the_guards_stay(judge, kernel, words, device):
    outcome = last_outcome(one_call(lambda x: F.dropout(x), X, judge=judge), kernel, device)
    assert (bool(outcome.cause), words in describe(outcome)) == (bool(words), True), describe(outcome)


def test_a_judge_is_shown_what_an_operator_wrote_and_the_values_from_before():
    op = one_call(lambda x: (F.dropout(x, inplace=True), None)[1], X, judge=is_dropout)
    assert last_outcome(op, op.reference).cause is None
    assert last_outcome(op, lambda x: x.neg_()).cause is Cause.WRONG_VALUES


@pytest.mark.parametrize("reference", [F.dropout, torch.nn.Dropout(), lambda x: x * random.random()])
def test_a_random_reference_needs_a_judge(reference):
    outcome = last_outcome(one_call(reference, X), reference)
    assert (outcome.status, "draws random numbers" in describe(outcome), "judge=" in describe(outcome)) == (
        "error",
        True,
        True,
    )


def by_blocks(x, scale_of=lambda top: top / 6 * 48, stored=lambda scales: scales):
    """Quantises as NVFP4 does, in two stages: each block's scale is rounded to fp8 before the values are scaled."""
    blocks = x.float().unflatten(-1, (-1, 16))
    scales = scale_of(blocks.abs().amax(-1, keepdim=True)).to(E4M3)
    return (blocks / (scales.float() / 48)).round().to(torch.int8), stored(scales)


@pytest.mark.parametrize("layout", [lambda scales: scales, lambda scales: scales.view(torch.uint8).flatten()])
def test_values_must_follow_from_the_step_that_the_kernel_chose_for_their_scale(layout):
    def lower(top):
        return top / 6 * 48 * (1 - 2**-23)  # which breaks the ties the other way

    op = one_call(lambda x: by_blocks(x, stored=layout), ROWS)
    assert last_outcome(op, lambda x: by_blocks(x, lower, layout)).cause is None
    wrong = last_outcome(op, lambda x: (by_blocks(x)[0], by_blocks(x, lower, layout)[1]))
    assert (wrong.elements.output, wrong.elements.got != wrong.elements.expected) == ("result[0]", True)


def test_a_scale_that_is_a_power_of_two_leaves_no_choice_of_step():
    def scaled(x):
        return x.float() / (x.float().abs().amax(-1, keepdim=True).log2().floor() - 2).exp2()

    op = one_call(lambda x: scaled(x).round().char(), Tensor((64, 32), "bf16", values=between(2.5, 3.5)))
    assert last_outcome(op, lambda x: (scaled(x) + 0.5).floor().char()).cause is Cause.WRONG_VALUES
