"""kbench.testing.assert_matches, on the caller's own tensors."""

import pytest
import torch
import torch.nn.functional as F

import kbench
from kbench.testing import assert_matches
from tests.support.checks import DEVICES
from tests.worker.guards.tables import is_dropout, weighted_rms_norm
from tests.worker.guards.training import LayerNorm, rms_norm_with


@pytest.fixture(params=DEVICES)
def randn(request):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(request.param, torch.bfloat16)


def test_gradients_are_checked_where_an_argument_requires_them(randn):
    x, weight = randn(33, 65), randn(65)
    assert_matches(rms_norm_with("no correction"), weighted_rms_norm, (x, weight))
    x.requires_grad_()
    assert_matches(rms_norm_with("no dweight"), weighted_rms_norm, (x, weight))
    with pytest.raises(AssertionError, match="in the backward, wrong values: in the gradient of x"):
        assert_matches(rms_norm_with("no correction"), weighted_rms_norm, (x, weight))
    with pytest.raises(AssertionError, match="this one is transposed"):
        assert_matches(rms_norm_with("no strides"), weighted_rms_norm, (x, weight))
    with torch.inference_mode():
        assert_matches(rms_norm_with("no correction"), weighted_rms_norm, (x, weight))
    assert_matches(torch.argmax, torch.argmax, x)
    assert x.grad is None


def test_the_arguments_and_the_random_state_are_left_as_they_were(randn):
    x = randn(9, 65)
    before, state = x.clone(), torch.get_rng_state()
    assert_matches(torch.sin_, torch.sin, x, may_overwrite=True)
    assert_matches(torch.sin_, torch.sin_, [x])
    assert_matches(F.dropout, F.dropout, x, judge=is_dropout)
    with pytest.raises(AssertionError, match=r'may_overwrite=\["input"\]'):
        assert_matches(torch.sin_, torch.sin, x)
    assert (torch.equal(x, before), x._version, torch.equal(torch.get_rng_state(), state)) == (True, 0, True)


def test_the_kernel_gets_the_same_strides_alignment_overlap_and_keywords(randn):
    whole, seen = randn(40, 130), set()

    def kernel(a, b, *, alpha):
        seen.add((a.stride(), a.data_ptr() % 16, b.data_ptr() - a.data_ptr(), b.stride(), alpha))
        return torch.sub(a, b, alpha=alpha)

    assert_matches(kernel, torch.sub, (whole[7:, 1::2], whole[8, 1:66].expand(33, 65)), {"alpha": 2})
    assert seen == {((130, 2), (7 * 130 + 1) * 2 % 16, 260, (0, 1), 2)}


def test_the_guards_are_on(randn):
    def leaves_three_columns(x):
        out = torch.empty_like(x)
        out[:, :64] = x[:, :64]
        return out

    with pytest.raises(AssertionError, match=r"output left unwritten: .* only the last 3 columns"):
        assert_matches(leaves_three_columns, torch.clone, randn(9, 67))


def test_precision_and_modules_are_as_in_a_table(randn):
    x = randn(9, 65).float() / 3
    assert_matches(lambda x: x.half().exp().float(), torch.exp, x, precision="fp16")
    with pytest.raises(AssertionError, match="times the error that rounding explains"):
        assert_matches(lambda x: x.half().exp().float(), torch.exp, x)
    assert_matches(LayerNorm(65), torch.nn.LayerNorm(65), x)
    with pytest.raises(AssertionError, match="wrong values"):
        assert_matches(LayerNorm(65, "no bias"), torch.nn.LayerNorm(65), x)


def test_what_cannot_be_judged_is_no_pass():
    with pytest.raises(kbench.UsageError, match="draws random numbers"):
        assert_matches(F.dropout, F.dropout, torch.ones(9))
    with pytest.raises(kbench.UsageError, match="takes dense tensors"):
        assert_matches(torch.neg, torch.neg, torch.eye(3).to_sparse())
