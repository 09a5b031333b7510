"""After eight shapes torch.compile goes back to eager in silence, and eager is what would be checked."""

import sys
from functools import wraps
from typing import Any

import torch


def lift_limit() -> None:
    """Only if Dynamo is in use, since it takes seconds to import."""
    if dynamo := sys.modules.get("torch._dynamo"):
        dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = sys.maxsize


def lift_limit_on_first_use() -> None:
    """A kernel may compile itself at its first call."""
    original = torch.compile

    @wraps(original)
    def compile_(*args: Any, **kwargs: Any) -> Any:
        compiled = original(*args, **kwargs)
        lift_limit()
        return compiled

    torch.compile = compile_
