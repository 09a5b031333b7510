"""Settings, caches and exceptions of `torch.compile`. Importing this module loads no torch."""

import sys
from types import FunctionType


def compile_in_this_process() -> None:
    """Keeps Inductor from starting a pool of compiler processes."""
    from torch._inductor import config

    config.compile_threads = 1


def graph_break_errors() -> tuple[type[Exception], ...]:
    """Returns the exceptions that `torch.compile(fullgraph=True)` raises for code that it cannot trace."""
    from torch._dynamo.exc import Unsupported, UserError

    return Unsupported, UserError


def forget_signature(function: FunctionType) -> None:
    """Drops the parameters that Dynamo has cached for a function, which go stale when its code is replaced."""
    getattr(sys.modules.get("torch._dynamo.variables.functions"), "_spec_cache", {}).pop(function, None)
