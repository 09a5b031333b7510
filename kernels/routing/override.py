"""Registers our kernels in place of torch's own. They sit below autograd and the transforms, which are unaffected."""

import warnings
from collections import Counter
from collections.abc import Callable
from ctypes import c_char_p, c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import torch

from .._compat.dispatcher import hidden_from_dynamo
from .._compat.torch_internals import unregister
from .routes import ROUTES, Route

OURS, NO_GAIN, NOT_TAKEN = "kbench", "torch: no gain", "torch: not taken"

Counts = Counter[tuple[str, str]]  # by operator and destination


@cache
def load_bypass() -> Any:
    """Builds and loads bypass.cpp, which keeps calls that stay with torch out of Python. None if it cannot be built."""
    from .._shared import native

    if not (loaded := native.load_against_torch(Path(__file__).with_name("bypass.cpp"))):
        return None
    loaded.create.argtypes, loaded.create.restype = (c_char_p, c_char_p, c_char_p, c_int64), c_void_p
    loaded.install.argtypes = loaded.take_count.argtypes = loaded.destroy.argtypes = (c_void_p,)
    loaded.take_count.restype = c_int64
    return loaded


class Override:
    """Our kernels, registered with the dispatcher for every routed overload until `remove` is called."""

    def __init__(self, force: bool) -> None:
        self._force = force
        self._native: Any = None if force else load_bypass()
        self._library = torch.library.Library("aten", "IMPL")
        self._counts: Counts = Counter()
        self._bypasses: dict[int, str] = {}  # the operator's name, by the address of its bypass
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for device in ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",):
                for overload, route in ROUTES.items():
                    self._register(overload, route, device)

    def take_counts(self) -> Counts:
        """Returns how many calls went to each destination, and resets the counts."""
        counts, self._counts = self._counts, Counter()
        for each, name in self._bypasses.items():
            counts[name, NO_GAIN] += self._native.take_count(each)
        return +counts

    def remove(self) -> None:
        for each in self._bypasses:
            self._native.destroy(each)
        unregister(self._library)

    def _register(self, overload: str, route: Route, device: str) -> None:
        name, _, variant = overload.partition(".")
        kernel = self._kernel(name, route, torch.library.get_kernel(f"aten::{overload}", device).call_boxed)
        words = (each.encode() for each in (f"aten::{name}", variant, device))
        bypass = self._native and self._native.create(*words, route.min_elements.on(device.lower()))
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
            except Exception:  # nothing is written yet, so torch can take the call, and raise its own error
                destination = NOT_TAKEN
            self._counts[name, destination] += 1
            return route.fall_back(torchs, keys, *args, **kwargs) if result is None else result

        return kernel


def _run(route: Route, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
    if any(any(getattr(each, "names", ())) for each in args):
        raise NotImplementedError("our kernels would drop the names of dimensions")
    return route.run(*args, **kwargs)
