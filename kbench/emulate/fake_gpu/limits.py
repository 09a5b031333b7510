"""Tells a request for a part of a GPU that nothing here stands in for from a mistake in the program."""

import traceback
from pathlib import Path

import torch

from ...loading import tracebacks
from ...model.outcome import Cause, Outcome
from ...model.text import one_line

_SAID_BY_TORCH = (
    "dummy base class",
    "requires CUDA",
    "CUDA error",
    "NVIDIA driver",
    "with CUDA enabled",
    "initialize CUDA",
)


def lacks_a_gpu(error: BaseException) -> Outcome | None:
    """A skip, if it is such a request."""
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    in_torch_cuda = raised_in.is_relative_to(Path(torch.cuda.__file__).parent)
    if not (
        in_torch_cuda or (isinstance(error, RuntimeError | TypeError) and any(x in str(error) for x in _SAID_BY_TORCH))
    ):
        return None
    return Outcome(Cause.NEEDS_GPU, f"it needs a GPU: {one_line(str(error), 120)}", location=tracebacks.locate(error))
