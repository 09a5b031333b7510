"""Calls a wrapper that insists on a GPU, with CPU tensors that say they are on one."""

import traceback
from contextlib import nullcontext, suppress
from pathlib import Path

import torch

from ..model.outcome import Cause, Outcome, Stage
from ..model.text import one_line
from ..sources import tracebacks
from .blank_call import blank_call, untouched_zeros
from .check.fixture import Fixture
from .check.footprint import bytes_to_check
from .check.guarded_call import Conditions, GuardedInputs, Observed
from .fake_gpu.tensors import CpuTensors
from .inputs import Inputs
from .interpreter.log import log
from .memory import require_room


class StandInFixture(Fixture):
    def observe(self, values: Inputs | None, conditions: Conditions, guarded: GuardedInputs | None = None) -> Observed:
        log.needs_kbench = True
        with CpuTensors():
            return super().observe(values, conditions, guarded)


def launches_triton(fixture: Fixture) -> bool:
    """Asked before a large case is made, which would take minutes and end in a skip."""
    require_room(bytes_to_check(fixture.case, fixture.op.reference), fixture.device)
    fixture.enter(Stage.KERNEL)
    for tensors in (nullcontext(), CpuTensors()):
        with suppress(Exception), tensors:
            blank_call(fixture.kernel, fixture.op.reference, fixture.case, untouched_zeros)
            break
    return log.launched


def lacks_a_gpu(error: BaseException) -> Outcome | None:
    """A skip, if torch raised because it was asked for a part of a GPU that nothing here stands in for."""
    frames = traceback.extract_tb(error.__traceback__)
    in_torch_cuda = Path(frames[-1].filename).is_relative_to(Path(torch.cuda.__file__).parent)
    if not (in_torch_cuda or "dummy base class" in str(error) or "requires CUDA" in str(error)):
        return None
    return Outcome(Cause.NEEDS_GPU, f"it needs a GPU: {one_line(str(error), 120)}", location=tracebacks.locate(error))
