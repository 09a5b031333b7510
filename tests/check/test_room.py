"""Cases that are too large for the free memory."""

import pytest
import torch

from kbench.model.outcome import Cause
from kbench.spec import Tensor
from tests.support.checks import last_outcome, one_call


@pytest.mark.parametrize(("elements", "calls"), [(2**30, []), (2**12, ["cpu"])], ids=["inputs", "result"])
def test_a_case_is_skipped_before_the_kernel_runs_and_the_reference_sees_only_real_tensors(
    monkeypatch, elements, calls
):
    monkeypatch.setattr("kbench.calls.memory.free_memory", lambda device: 2**26)
    seen = []

    def outer(x):
        seen.append(x.device.type)
        return torch.outer(x, x)

    assert (last_outcome(one_call(outer, Tensor((elements,), "fp32")), outer).cause, seen) == (Cause.TOO_LARGE, calls)
