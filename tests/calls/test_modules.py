"""A reference or a kernel that is an nn.Module."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from kbench.model.detail import describe
from kbench.model.outcome import Cause
from kbench.spec import Tensor, between
from tests.check.guards.training import LayerNorm
from tests.support.checks import DEVICES, last_outcome, one_call, outcomes


def states(dtype="bf16", **options):
    return Tensor((9, 65), dtype, **options)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("kernel", "causes"),
    [
        (LayerNorm(65), [None, None]),
        (nn.LayerNorm(65), [None, None]),
        (lambda x, bias, weight: F.layer_norm(x, [65], weight, bias), [None, None]),
        (lambda x, w, b: F.layer_norm(x, [65], w, b), [None, None]),
        (LayerNorm(65, "no weight"), [Cause.WRONG_VALUES, Cause.MISSING_GRADIENT]),
        (LayerNorm(65, "no bias"), [Cause.WRONG_VALUES, Cause.MISSING_GRADIENT]),
        (LayerNorm(65, "frozen bias"), [None, Cause.MISSING_GRADIENT]),
    ],
)
def test_both_get_the_same_parameters_in_the_cases_dtype_and_those_get_gradients(kernel, causes, device):
    reference = nn.LayerNorm(65)
    found = outcomes(one_call(reference, states(requires_grad=True)), kernel, device)
    assert [each.cause for each in found.values()] == causes, list(map(describe, found.values()))
    assert torch.equal(reference.weight, torch.ones(65))
    assert reference.weight.grad is None


def test_a_function_may_be_the_reference_of_a_module():
    op = one_call(lambda x, gamma, beta: F.layer_norm(x, [65], gamma, beta), states())
    assert last_outcome(op, LayerNorm(65)).cause is None
    assert last_outcome(op, LayerNorm(65, "no bias")).cause is Cause.WRONG_VALUES


def test_a_function_that_reads_the_modules_own_weights_still_passes():
    linear = nn.Linear(65, 7)
    weight, bias = linear.weight.detach(), linear.bias.detach()
    assert last_outcome(one_call(linear, states("fp32")), lambda x: x @ weight.t() + bias).cause is None
    assert last_outcome(one_call(linear, states("bf16")), lambda x: linear(x)).cause is None


def test_parameters_that_do_not_match_are_named():
    outcome = last_outcome(one_call(nn.Linear(65, 7), states()), nn.Linear(65, 7, bias=False))
    assert "parameters do not match the reference's: nothing against bias [7]" in describe(outcome)


class IgnoresStatistics(nn.BatchNorm1d):
    def forward(self, x):
        return (
            F.batch_norm(x, None, None, self.weight, self.bias, training=True)
            if self.training
            else x * self.weight + self.bias
        )


@pytest.mark.parametrize("is_training", [True, False])
def test_running_statistics_are_read_and_written(is_training):
    op = one_call(nn.BatchNorm1d(65).train(is_training), states("fp32"))
    assert last_outcome(op, nn.BatchNorm1d(65).train(is_training)).cause is None
    assert last_outcome(op, IgnoresStatistics(65).train(is_training)).status == "fail"


def test_indices_ask_for_the_gradient_of_an_embedding():
    op = one_call(nn.Embedding(50, 8), Tensor((33,), "int64", values=between(0, 50), requires_grad=True))
    assert last_outcome(op, lambda ids, weight: weight[ids]).cause is None
    assert "gradient of weight" in describe(
        last_outcome(op, lambda ids, weight: 2 * weight[ids] - weight[ids].detach())
    )
