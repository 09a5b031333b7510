"""Sends torch's own operators to our kernels, wherever those are faster."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from .._shared.dispatcher import hidden_from_dynamo
from .routes import ROUTES, Route

OURS, NO_GAIN, NOT_TAKEN = "kbench", "torch: no gain", "torch: not taken"

_active: list["Routing"] = []  # the latest decides
_libraries: list[torch.library.Library] = []
_switching = threading.Lock()


class Routing:
    """What `enable` returns. `counts[operator, destination]` is the number of calls that went there."""

    def __init__(self, force: bool) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()
        self._force = force

    def disable(self) -> None:
        """Restores torch, unless another `enable` is still on. It does no harm to call this twice."""
        with _switching:
            if self in _active:
                _active.remove(self)
            if _libraries and not _active:
                _libraries.pop()._destroy()

    def __enter__(self) -> "Routing":
        return self

    def __exit__(self, *_: object) -> None:
        self.disable()

    def __str__(self) -> str:
        destinations = (OURS, NO_GAIN, NOT_TAKEN)
        lines = [["operator", *destinations]]
        for name in sorted({name for name, _ in self.counts}):
            lines.append([name, *(f"{self.counts[name, each]:,}" for each in destinations)])
        return "\n".join("{:<12}{:>12}{:>18}{:>18}".format(*line) for line in lines)


def enable(*, force: bool = False) -> Routing:
    """Routes torch's sub, sub_, rsub, searchsorted, bucketize and _is_all_true to our kernels, in every thread.

    This lasts from now until the result is disabled, or its `with` block ends. A call stays with torch if ours does
    not take it, or, unless you `force` it, if ours would not be faster.
    """
    routing = Routing(force)
    with _switching:
        if not _active:
            _libraries.append(_override())
        _active.append(routing)
    return routing


def _override() -> torch.library.Library:
    """Below autograd and the transforms, which so go on working as they do for torch's own kernels."""
    library = torch.library.Library("aten", "IMPL")
    for device in ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",):
        for overload, route in ROUTES.items():
            torchs = partial(route.stay, torch.library.get_kernel(f"aten::{overload}", device).call_boxed)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
                kernel = _kernel(overload.partition(".")[0], route, torchs)
                library.impl(overload, kernel, device, with_keyset=True, allow_override=True)
    return library


def _kernel(name: str, route: Route, torchs: Callable[..., Any]) -> Callable[..., Any]:
    run, gains, _ = route

    @hidden_from_dynamo
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        routings, destination, result = _active[::-1], NO_GAIN, None
        try:
            if routings and (routings[0]._force or gains(*args, **kwargs)):
                destination, result = OURS, run(*args, **kwargs)
        except Exception:  # before anything is written. If the call is wrong, torch says so in its own words.
            destination = NOT_TAKEN
        for each in routings:
            each.counts[name, destination] += 1
        return torchs(keys, *args, **kwargs) if result is None else result

    return kernel
