"""A kernel may destroy the inputs that its table names, and no call ever sees what an earlier one left."""

import pytest
import torch

from kbench.model.detail import describe
from kbench.model.errors import UsageError
from kbench.model.outcome import Cause
from kbench.spec import Op, Tensor
from tests.check.guards.tables import weighted_rms_norm
from tests.check.guards.training import rms_norm_with
from tests.support.checks import DEVICES, last_outcome, one_call, outcomes

A, B = Tensor((9, 65), "fp32", "padded"), Tensor((9, 65), "fp32")


def difference(left, right):
    return left - right


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("allowed", "kernel", "cause"),
    [
        (True, torch.Tensor.sub_, None),
        (["left"], torch.Tensor.sub_, None),
        ("left", lambda a, b: (a - b, a.zero_())[0], None),
        (False, torch.Tensor.sub_, Cause.ALIASED_RESULT),
        (False, lambda a, b: (a - b, a.zero_())[0], Cause.CHANGED_INPUT),
        (["right", "grad"], torch.Tensor.sub_, Cause.ALIASED_RESULT),
        (True, torch.Tensor.add_, Cause.WRONG_VALUES),
        (True, lambda a, b: (a - b, a.as_strided((1,), (1,), 65).zero_())[0], Cause.STRAY_WRITE),
    ],
)
def test_only_what_is_named_may_be_overwritten(allowed, kernel, cause, device):
    outcome = last_outcome(one_call(difference, A, B, may_overwrite=allowed), kernel, device)
    assert outcome.cause is cause, describe(outcome)
    assert ('may_overwrite=["left"]' in describe(outcome)) == (cause in (Cause.ALIASED_RESULT, Cause.CHANGED_INPUT))


@pytest.mark.parametrize("device", DEVICES)
def test_the_incoming_gradient_may_become_the_outgoing_one(device):
    x, weight = Tensor((9, 65), "fp32", requires_grad=True), Tensor((65,), "fp32", requires_grad=True)
    op = one_call(weighted_rms_norm, x, weight, may_overwrite=["grad"])
    assert last_outcome(op, rms_norm_with("in the incoming"), device).cause is None


def sort_in_place(x):
    return x.copy_(x.sort().values)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize(("reference", "allowed"), [(lambda x: x.sort().values, True), (sort_in_place, False)])
def test_no_timed_call_finds_its_own_output(reference, allowed, requires_grad, device):
    already_sorted = torch.zeros((), device=device)

    def kernel(x):
        with torch.no_grad():
            already_sorted.add_((x.diff() >= 0).all())
        return sort_in_place(x)

    op = one_call(reference, Tensor((257,), "fp32", requires_grad=requires_grad), may_overwrite=allowed)
    assert all(each.timing for each in outcomes(op, kernel, device, timed=True).values())
    assert already_sorted.item() == 0


def test_a_name_must_be_a_parameter_of_the_reference():
    assert Op(torch.sort, may_overwrite=["input"]).may_overwrite == ("input",)
    with pytest.raises(UsageError, match="unknown name in may_overwrite 'lft'; did you mean left"):
        Op(difference, may_overwrite=["lft"])
    with pytest.raises(TypeError, match="may_overwrite takes True, or names"):
        Op(difference, may_overwrite=[0])
