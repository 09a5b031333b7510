"""Gives this process a GPU that is not there."""

import os
from functools import cache
from typing import TYPE_CHECKING

from ...model.targets import Target

if TYPE_CHECKING:
    from .fake_torch import FakeTensors
    from .fake_triton import FakeDriver

# No real GPU may be touched. torch.compile would need one, so a compiled function runs as it is written.
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "TORCHDYNAMO_DISABLE": "1",
}


@cache
def install(target: Target) -> tuple["FakeTensors", "FakeDriver"]:
    """Call this before any kernel or table is imported. It cannot be undone."""
    os.environ.update(ENVIRONMENT)

    from . import fake_torch, fake_triton

    return fake_torch.install(target), fake_triton.install(target)
