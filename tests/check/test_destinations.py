"""An argument that is only written counts once in a call's bytes, however it is named or passed."""

import numpy as np
import pytest
import torch

from kbench.spec import Tensor
from tests.support.checks import last_outcome, one_call


@pytest.mark.parametrize(
    ("reference", "tensors_moved"),
    [
        (lambda x, out: torch.neg(x, out=out), 2),
        (lambda x, y: y.view(-1).copy_(x.view(-1) * 2), 2),
        (lambda x, y: y.zero_().add_(x), 2),
        (lambda x, out: (np.negative(x.numpy(), out=out.numpy()), None)[1], 2),
        (lambda x, out: out.add_(x), 3),
        (lambda x, y: (y[0].zero_(), y.mul_(x))[1], 3 - 1 / 8),  # that row of y need not be read
        (lambda x, y: (y[:4].copy_(x[4:]), y[4:].copy_(x[:4]), y)[2], 2),
        (lambda x, out: torch.add(x, out, out=out), 3),
    ],
)
def test_bytes(reference, tensors_moved):
    op = one_call(reference, Tensor((8, 32), "fp32"), Tensor((8, 32), "fp32"))
    assert last_outcome(op, reference, timed=True).timing.bytes == tensors_moved * 8 * 32 * 4
