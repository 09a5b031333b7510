"""Gives this process a GPU that is not there."""

import os
from functools import cache
from typing import TYPE_CHECKING

from .targets import Target

if TYPE_CHECKING:
    from .stand_in_torch import StandInTensors
    from .stand_in_triton import StandInDriver

# No real GPU may be touched. torch.compile would need one, so a compiled function runs as it is written.
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "TRITON_INTERPRET": "0",
    "TORCHDYNAMO_DISABLE": "1",
}


@cache
def install(target: Target, builds_launchers: bool = False) -> tuple["StandInTensors", "StandInDriver"]:
    """Call this before any kernel or table is imported. It cannot be undone."""
    os.environ.update(ENVIRONMENT)

    from . import stand_in_torch, stand_in_triton

    return stand_in_torch.install(target), stand_in_triton.install(target, builds_launchers)
