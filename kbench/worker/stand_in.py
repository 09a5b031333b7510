"""Calls a wrapper that insists on a GPU, with CPU tensors that say they are on one."""

import traceback
from pathlib import Path

import torch

from ..model.outcome import Cause, Outcome
from ..model.text import one_line
from ..sources import tracebacks
from .check.fixture import Fixture
from .check.guarded_call import Conditions, GuardedInputs, Observed
from .fake_gpu.tensors import CpuTensors
from .inputs import Inputs
from .interpreter.log import log


class StandInFixture(Fixture):
    def observe(self, values: Inputs | None, conditions: Conditions, guarded: GuardedInputs | None = None) -> Observed:
        log.needs_kbench = True
        with CpuTensors():
            return super().observe(values, conditions, guarded)


def lacks_a_gpu(error: BaseException) -> Outcome | None:
    """A skip, if torch raised because it was asked for a part of a GPU that nothing here stands in for."""
    frames = traceback.extract_tb(error.__traceback__)
    in_torch_cuda = Path(frames[-1].filename).is_relative_to(Path(torch.cuda.__file__).parent)
    if not (in_torch_cuda or "dummy base class" in str(error) or "requires CUDA" in str(error)):
        return None
    return Outcome(Cause.NEEDS_GPU, f"it needs a GPU: {one_line(str(error), 120)}", location=tracebacks.locate(error))
