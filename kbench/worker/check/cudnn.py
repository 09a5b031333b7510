"""By default torch lets cuDNN compute fp32 in TF32, and a kernel that calls torch is not wrong for that."""

import torch

from ..outputs import Outputs, collect, snapshot
from ..torch_state import without_cudnn_tf32
from .expected import Expected
from .fixture import Fixture
from .guarded_call import Conditions


def is_rounded_by_cudnn(fixture: Fixture, got: Outputs, expected: Expected, conditions: Conditions) -> bool:
    """Whether that alone explains a wrong result. If so, `expected` allows TF32 afterwards."""
    if fixture.precision not in (None, "fp32") or not has_cudnn(fixture.device):
        return False

    def call() -> Outputs:
        observed = fixture.observe(expected.original_inputs, conditions)
        return snapshot(collect(observed.result, fixture.guarded.inputs, fixture.written))

    expected.allow("tf32")
    is_within_tf32 = expected.accepts(got)
    expected.allow(fixture.precision)
    if not is_within_tf32:
        return False
    with without_cudnn_tf32():
        without = call()
    # A kernel that is wrong only now and then would be right at the third call too.
    if not expected.accepts(without) or expected.accepts(call()):
        return False
    expected.allow("tf32")
    return True


def has_cudnn(device: torch.device) -> bool:
    return device.type == "cuda"
