"""Carries the caller's `torch.autocast` into the kernel and the reference, and keeps it out of the checks."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ...calls.dispatch import OperatorHook, name_of
from ...model import dtypes

Autocast = Mapping[str, torch.dtype]  # by the type of device on which it is enabled


def current_autocast() -> Autocast:
    return {kind: torch.get_autocast_dtype(kind) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)}


@contextmanager
def autocasting(state: Autocast, enabled: bool = True) -> Iterator[None]:
    with ExitStack() as stack:
        for kind, dtype in state.items():  # a cached cast would hold a weight's values from an earlier call
            stack.enter_context(torch.autocast(kind, dtype, enabled, cache_enabled=False))
        yield


def precision_of(call: Callable[[], object], state: Autocast) -> str | None:
    """Returns the name of autocast's dtype if `call` casts to it, and otherwise None."""
    with _Casts() as casts:
        call()
    return next((dtypes.parse(each) for each in state.values() if each in casts.targets), None)


class _Casts(OperatorHook):
    """A dispatch mode that collects the dtypes to which values are narrowed."""

    def __init__(self) -> None:
        super().__init__()
        self.targets: set[torch.dtype] = set()

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made = operator(*args, **kwargs)
        if name_of(operator) == "_to_copy" and made.itemsize < args[0].itemsize:
            self.targets.add(made.dtype)
        return made
