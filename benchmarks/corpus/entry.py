"""One published kernel, with its reference, its inputs and its library's test criterion."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from kbench.spec import Call, Tensor

from .criteria import Criterion

Function = Callable[..., Any]
Learnt = partial(Tensor, requires_grad=True)


@dataclass(frozen=True)
class Entry:
    """A kernel of the corpus. It has a backward if a tensor of `call` requires a gradient."""

    kernel: Function
    reference: Function  # given float64, it must compute in float64
    call: Call
    criterion: Criterion
    source: str  # the library's file that states the criterion
    may_overwrite: tuple[str, ...] = ()
    baseline: Function | None = None  # what the library's test compares with, if that is less exact than `reference`


def published(path: str, *args: Any, **options: Any) -> Function:
    """Returns the function "module:name", with `args` after the caller's. The module is imported at the first call."""
    module, _, name = path.partition(":")

    def call(*given: Any, **keywords: Any) -> Any:
        function: Any = importlib.import_module(module)
        for part in name.split("."):
            function = getattr(function, part)
        return function(*given, *args, **keywords, **options)

    return call
