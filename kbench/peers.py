"""Other people's kernels for an operator, to measure against: torch.compile's and FlagGems'."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import torch

from .kernels._shared import backends
from .spec import Op


def compiled(op: Op) -> Callable[..., Any]:
    """What is timed as torch, as one graph with static shapes. In pieces, eager code would be timed in its name."""
    from torch._dynamo.exc import Unsupported, UserError
    from torch._inductor import config

    config.compile_threads = 1  # a pool of compilers would still be starting while the first cases are timed
    function = torch.compile(op.control or op.reference, dynamic=False, fullgraph=True)

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (Unsupported, UserError) as error:
            reason = str(error).strip().partition("\n")[0]
        raise NotImplementedError(f"torch.compile cannot make one graph of this call ({reason})")

    return call


def forget_compiled() -> None:
    """Code that was compiled for an aligned tensor would serve a misaligned one too, by copying it."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


def name_in_torch(op: Op) -> str | None:
    """FlagGems names its functions after torch's, so a reference of any other origin has no counterpart there."""
    name = getattr(op.reference, "__name__", "")
    return name if any(getattr(owner, name, None) is op.reference for owner in (torch, torch.Tensor)) else None


def of_flaggems(op: Op) -> Callable[..., Any]:
    """Called directly. `flag_gems.enable()` would replace the reference and the control too."""
    library, name = importlib.import_module("flag_gems"), name_in_torch(op) or ""

    def lacking(*args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"FlagGems {library.__version__} has no {name}")

    function: Callable[..., Any] = getattr(library, name, lacking)
    return function


def compile_problem() -> str | None:
    return backends.missing_requirement("triton" if torch.cuda.is_available() else "cpu")


def flaggems_problem() -> str | None:
    return backends.missing_requirement("triton") if importlib.util.find_spec("flag_gems") else "it is not installed"
