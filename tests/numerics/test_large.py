"""A large case is judged in pieces, with the verdict of the whole. Here, a few thousand elements count as large."""

import pytest
import torch
import torch.nn.functional as F

from kbench.model.detail import describe
from kbench.model.outcome import Cause
from kbench.numerics import elements, float64
from kbench.spec import Tensor, between
from tests.check.guards.tables import to_int8, weighted_rms_norm
from tests.check.guards.training import rms_norm_with
from tests.numerics.test_many_answers import by_reciprocal, last_first
from tests.support.checks import DEVICES, last_outcome, one_call

SQUARE, WEIGHT = Tensor((128, 128), "bf16", requires_grad=True), Tensor((128,), "bf16", requires_grad=True)
PLAIN, OTHER = Tensor((128, 128), "bf16"), Tensor((128, 128), "bf16")


@pytest.fixture(autouse=True)
def widened(monkeypatch):
    """The size of each input that was made float64."""
    sizes, load = [], float64.InFloat64.load
    monkeypatch.setattr(elements, "LARGE", 2**13)
    monkeypatch.setattr(elements, "WINDOW", 2**12)
    monkeypatch.setattr(float64.InFloat64, "load", lambda *args: sizes.append(args[2].numel()) or load(*args))
    return sizes


def loss(logits, target):
    return F.cross_entropy(logits.float(), target)


def loss_by_hand(logits, target):
    return (logits.float().logsumexp(-1) - logits.float().gather(1, target[:, None])[:, 0]).mean()


def one_row_off(function, row):
    return lambda *args: function(*args).index_fill(0, torch.tensor([row], device=args[0].device), 0.25)


def softmax(x):
    return (weights := x.exp()) / weights.sum(-1, keepdim=True)


TARGET = Tensor((128,), "int64", values=between(0, 128))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("op", "right", "wrong", "words"),
    [
        (one_call(lambda x: x.softmax(-1), PLAIN), softmax, one_row_off(softmax, 101), "only row 101"),
        (one_call(lambda x: x.softmax(0), PLAIN), lambda x: softmax(x.t()).t(), softmax, "wrong values"),
        (one_call(weighted_rms_norm, SQUARE, WEIGHT), rms_norm_with(None), rms_norm_with("narrow dweight"), "weight"),
        (one_call(loss, SQUARE, TARGET), loss_by_hand, lambda *args: loss_by_hand(*args) * 1.02, "gradient of logits"),
        (
            one_call(to_int8, PLAIN),
            lambda x: by_reciprocal(x).round().char(),
            lambda x: by_reciprocal(x).char(),
            "differ",
        ),
        (
            one_call(lambda x: x.topk(40).indices, PLAIN),
            lambda x: last_first(x, 40)[1],
            lambda x: last_first(-x, 40)[1],
            "differ",
        ),
    ],
)
def test_no_more_than_a_piece_is_ever_widened(op, right, wrong, words, device, widened):
    assert describe(last_outcome(op, right, device, timed=False)) == ""
    assert words in describe(last_outcome(op, wrong, device, timed=False))
    assert max(widened, default=0) <= 2**12


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("reference", "right"),
    [
        (lambda x, y: x.flatten().softmax(0).view(x.shape), lambda x, y: softmax(x.flatten()).view(x.shape)),
        (lambda x, y: (x.float() @ y.float()).bfloat16(), lambda x, y: x[:, :64] @ y[:64] + x[:, 64:] @ y[64:]),
        (lambda x, y: y[x.argmax(-1)].exp(), lambda x, y: (y[x.argmax(-1)].float() / 2).exp().square().bfloat16() * 1),
    ],
)
def test_a_call_that_cannot_be_cut_is_judged_window_by_window(reference, right, device):
    op = one_call(reference, PLAIN, OTHER)
    assert describe(last_outcome(op, right, device, timed=False)) == ""
    assert "only row 127" in describe(last_outcome(op, one_row_off(right, 127), device))


def test_the_output_that_is_blamed_was_judged_in_full():
    """Once one output is wrong, the later pieces get a rougher allowance, which must accuse no other."""
    op = one_call(lambda x, y: (x.softmax(-1), (x + y).softmax(-1)), PLAIN, OTHER)
    outcome = last_outcome(op, lambda x, y: (one_row_off(softmax, 127)(x), one_row_off(softmax, 0)(x + y)))
    assert outcome.elements.output == "result[1]"


def test_a_large_backward_is_timed_after_its_inputs_made_room():
    outcome = last_outcome(one_call(F.silu, SQUARE, may_overwrite=True), F.silu, timed=True)
    assert outcome.timing, describe(outcome)


def test_a_large_result_is_remembered_by_its_checksums():
    calls, kept = [], torch.empty(128, 128, dtype=torch.bfloat16)

    def wobbles(x):
        calls.append(None)
        made = x.sigmoid()
        made.view(torch.int16)[100, 5] += len(calls) % 2
        return made

    op = one_call(torch.sigmoid, Tensor((128, 128), "bf16", values="special"))
    assert last_outcome(one_call(torch.sigmoid, PLAIN), wobbles).cause is Cause.NONDETERMINISTIC
    assert last_outcome(op, lambda x: torch.sigmoid(x, out=kept)).cause is Cause.ALIASED_RESULT
    assert last_outcome(op, torch.sigmoid).cause is None


@pytest.mark.parametrize("shape", [(5,), (4097,), (3, 5000), (7, 3, 1000), (2, 2, 9000)])
def test_windows_cover_a_tensor_once(shape):
    covered = torch.zeros(shape)
    for window in elements.windows(shape):
        assert covered[window].add_(1).numel() <= 2**12
    assert (covered == 1).all()
