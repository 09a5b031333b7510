"""Tables for torch:NAME. torch's own function must pass each, and a slip must not."""

import pytest
import torch
import torch.nn.functional as F

from kbench.calls.inputs import make_inputs
from kbench.formats.tables import OpInfoTable
from kbench.model.errors import UsageError
from kbench.model.op import Variation
from kbench.model.stops import Skipped, WrongResult
from kbench.stress import varied_cases
from tests.support.checks import CPU, check, outcomes

pytestmark = pytest.mark.filterwarnings("ignore")


def table(name):
    return OpInfoTable(f"torch:{name}").load()


@pytest.mark.parametrize(
    "name", ["softmax", "cat", "max", "layer_norm", "gather", "matmul", "F.gelu", "linalg.eigvalsh"]
)
def test_torch_passes_its_own_samples_in_every_layout(name):
    op = table(name)
    cases = [case for case in op.cases().values() if case.dtype == "fp32" and case.elements < 10**4]
    assert {"contiguous", "transposed", "misaligned"} <= {layout for case in cases for layout in case.layouts}
    for case in cases[:: len(cases) // 25 + 1]:
        check(op, case, op.reference)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("exp", [(6, 7)]),
        ("softmax", [(6, 7), -1]),
        ("add", [(6, 7), (6, 7)]),
        ("mm", [(6, 7), (7, 6)]),
        ("layer_norm", [(6, 7), (7,)]),
        ("gather", None),
    ],
)
def test_a_shape_is_timed_where_the_call_is_plain(name, arguments):
    case = table(name).cases([(6, 7)]).get("plain/6x7/fp32")
    assert (case and [getattr(each, "shape", each) for each in case.call.args]) == arguments


def test_samples_are_redrawn_for_the_second_call_and_for_another_seed():
    op = table("softmax")
    case = op.cases()["sample/5x5/fp32/arg2=1"]
    draws = [make_inputs(case, CPU, seed, draw).args[0] for seed, draw in ((0, 0), (0, 0), (0, 1), (1, 0))]
    assert [torch.equal(draws[0], each) for each in draws[1:]] == [True, False, False]


def test_an_operator_with_one_right_answer_is_held_to_it():
    op = table("relu")
    with pytest.raises(WrongResult, match="wrong values"):
        check(op, op.cases()["plain/33x65/fp32"], lambda x: F.relu(x) / 3 * 3)


def test_a_random_operator_gets_no_verdict():
    op = table("dropout")
    with pytest.raises(Skipped, match="draws random numbers"):
        check(op, op.cases()["plain/33x65/fp32"], F.dropout)


@pytest.mark.parametrize(
    ("name", "message"), [("sofmax", "did you mean softmax?"), ("empty_like", "no one right answer")]
)
def test_a_name_that_cannot_be_checked_is_refused(name, message):
    with pytest.raises(UsageError, match=message):
        table(name)


def test_a_kernel_may_still_set_torchs_flags(monkeypatch):
    OpInfoTable("torch:softmax").load()
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    assert torch.backends.cudnn.benchmark


class SoftmaxWithNoCorrection(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, dim):
        ctx.save_for_backward(made := x.softmax(dim))
        return made

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0], None


@pytest.mark.parametrize(
    ("kernel", "status"),
    [
        (torch.softmax, "pass"),
        (SoftmaxWithNoCorrection.apply, "fail"),
        (lambda x, dim: x.detach().softmax(dim), "skip"),
        (lambda x, dim: torch.from_numpy(x.numpy()).softmax(dim), "skip"),
    ],
)
def test_gradients_are_checked_wherever_the_result_has_them(kernel, status):
    op = table("softmax")
    for name in ("plain/33x65/fp32", "sample/5x5/fp32/arg2=1"):
        forward, backward = outcomes(op, kernel, only=(name, f"{name}/backward")).values()
        assert (forward.status, backward.status) == ("pass", status)


def test_hard_values_come_unasked():
    assert "plain/6x200/bf16/stress=leading-inf" in varied_cases(table("softmax"), Variation())
