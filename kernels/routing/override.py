"""Our kernels in the place of torch's, below autograd and the transforms, which so go on working as before."""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from .._shared.dispatcher import hidden_from_dynamo
from .routes import ROUTES, Route

OURS, NO_GAIN, NOT_TAKEN = "kbench", "torch: no gain", "torch: not taken"

Counts = Counter[tuple[str, str]]  # by operator and destination


class Override:
    def __init__(self, force: bool) -> None:
        from . import bypass

        self._force = force
        self._native: Any = None if force else bypass.library()
        self._library = torch.library.Library("aten", "IMPL")
        self._counts: Counts = Counter()
        self._bypasses: dict[int, str] = {}  # the operator of each
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for device in ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",):
                for overload, route in ROUTES.items():
                    self._register(overload, route, device)

    def take_counts(self) -> Counts:
        """Of the calls since the last time."""
        counts, self._counts = self._counts, Counter()
        for each, name in self._bypasses.items():
            counts[name, NO_GAIN] += self._native.take_count(each)
        return +counts

    def remove(self) -> None:
        for each in self._bypasses:
            self._native.destroy(each)
        self._library._destroy()

    def _register(self, overload: str, route: Route, device: str) -> None:
        name, _, variant = overload.partition(".")
        kernel = self._kernel(name, route, torch.library.get_kernel(f"aten::{overload}", device).call_boxed)
        words = (each.encode() for each in (f"aten::{name}", variant, device))
        bypass = self._native and self._native.create(*words, route.least.on(device.lower()))
        self._library.impl(overload, kernel, device, with_keyset=True, allow_override=True)
        if bypass:
            self._native.install(bypass)
            self._bypasses[bypass] = name

    def _kernel(self, name: str, route: Route, torchs: Callable[..., Any]) -> Callable[..., Any]:
        @hidden_from_dynamo
        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            destination, result = NO_GAIN, None
            try:
                if self._force or route.gains(*args, **kwargs):
                    destination, result = OURS, _run(route, args, kwargs)
                elif self._native:
                    self._native.note_no_gain()
            except Exception:  # before anything is written. If the call is wrong, torch says so in its own words.
                destination = NOT_TAKEN
            self._counts[name, destination] += 1
            return route.stay(torchs, keys, *args, **kwargs) if result is None else result

        return kernel


def _run(route: Route, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    if any(any(getattr(each, "names", ())) for each in args):
        raise NotImplementedError("our kernels would drop the names of dimensions")
    return route.run(*args, **kwargs)
