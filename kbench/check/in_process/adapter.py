"""Calls a kernel or a reference as the caller of `assert_matches` would: on their objects, under their autocast."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ...calls.outputs import Effects
from ...model.call import Parts
from ...model.errors import UsageError
from .autocast import autocasting, current_autocast
from .objects import Packing


class Adapter:
    """Calls a function on the caller's kind of arguments, rebuilt from the plain tensors that the checks work on.

    It is the `adapter` of a `Call`. Its `parts` are the caller's arguments, with their objects taken apart.
    """

    def __init__(self, reference: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self._reference, self._positional = reference, [f"argument {index + 1}" for index in range(len(args))]
        self.packing, self.autocast = Packing(self._by_name(args, kwargs)), current_autocast()
        self.parts = self._as_parts(self.packing.flat)
        self._assigned: dict[str, None] = {}  # the attributes and items that the reference assigns

    def __call__(self, function: Callable[..., Any], ready: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Returns the result, or `Effects` if the reference assigns to its arguments, as in `cache.length += 1`.

        A kernel may add attributes of its own. If it rebinds a tensor that the reference leaves alone, that is
        included too, so the comparison fails.
        """
        with self.packing.unpacked(self._by_name(args, kwargs)) as arguments, autocasting(self.autocast):
            before, parts = self.packing.state(arguments), self._as_parts(arguments)
            result = ready(*parts.args, **parts.kwargs)
        after = self.packing.state(arguments)
        changed = [name for name in before | after if before.get(name) is not after.get(name)]
        if function is self._reference:
            self._assigned |= dict.fromkeys(changed)
        names = [*self._assigned, *(name for name in changed if torch.is_tensor(before.get(name)))]
        return Effects(result, {name: after.get(name) for name in names}) if names else result

    def judge(self, judge: Callable[..., object], got: Any, expected: Any, /, *args: Any, **kwargs: Any) -> object:
        if self._assigned:
            raise UsageError(f"the reference assigns {next(iter(self._assigned))}, which a judge would not see")
        with self.packing.unpacked(self._by_name(args, kwargs)) as arguments:
            parts = self._as_parts(arguments)
            return judge(got, expected, *parts.args, **parts.kwargs)

    def _by_name(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**dict(zip(self._positional, args, strict=True)), **kwargs}

    def _as_parts(self, by_name: Mapping[str, Any]) -> Parts:
        keywords = {name: each for name, each in by_name.items() if name not in self._positional}
        return Parts(tuple(by_name[name] for name in self._positional), keywords)
