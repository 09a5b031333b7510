"""Tells errors that come from the limits of the fake GPU apart from mistakes in the program."""

import traceback
from pathlib import Path

import torch

from ...loading import tracebacks
from ...model.outcome import Cause, Outcome
from ...model.text import one_line

# Parts of the messages that torch raises when it is asked for a GPU and has none.
_NO_GPU_MESSAGES = (
    "dummy base class",
    "requires CUDA",
    "CUDA error",
    "NVIDIA driver",
    "with CUDA enabled",
    "initialize CUDA",
    "with arguments from the 'CPU' backend",
)


def lacks_a_gpu(error: BaseException) -> Outcome | None:
    """Returns a skip if an exception means that the code needs a real GPU, as for a CUDA graph, or else None."""
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    in_torch_cuda = raised_in.is_relative_to(Path(torch.cuda.__file__).parent)
    names_cuda = isinstance(error, RuntimeError | TypeError) and any(x in str(error) for x in _NO_GPU_MESSAGES)
    if not (in_torch_cuda or names_cuda):
        return None
    return Outcome(Cause.NEEDS_GPU, f"it needs a GPU: {one_line(str(error), 120)}", location=tracebacks.locate(error))
