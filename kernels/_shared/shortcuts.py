"""Repeating a call without checking and planning it again.

What a call is allowed to do, and how, follows from its arguments' metadata. So each call leaves a shortcut for
later ones with the same metadata. A shortcut holds no tensor and no address, and reads all data anew.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from .operands import PLAIN_TYPES, has_lazy_values
from .strides import reach
from .torch_internals import COMPARES_METADATA, dispatch_modes, same_metadata

Shortcut = Callable[..., torch.Tensor | None]  # returns None, having done nothing, for a call that is not its own

_MOST_KEYS, _MOST_PER_KEY = 1024, 16
_tables: list[dict[Hashable, Any]] = []


class Shortcuts:
    """One operator's, filed under a tensor's size and the `options` that no shortcut tests for itself."""

    def __init__(self) -> None:
        self._all: dict[Hashable, tuple[Shortcut, ...]] = {}  # the most recently used first
        self._known: dict[Hashable, tuple[Shortcut, ...]] = {}  # that one, and a search of the others
        _tables.extend((self._all, self._known))

    def find(self, tensor: Any, options: Hashable) -> tuple[Shortcut, ...]:
        try:
            return self._known[tensor.numel(), options, dispatch_modes()] if forward_ad._current_level < 0 else ()
        except Exception:  # the long way names whatever is wrong with the arguments
            return ()

    def take(self, tensor: Any, options: Hashable, *arguments: Any) -> torch.Tensor | None:
        """For an operator's kernel. Below a dispatch mode, `like` cannot see that a view is negative or conjugate."""
        if any(map(has_lazy_values, arguments)):
            return None
        results = (shortcut(*arguments) for shortcut in self.find(tensor, options))
        return next((each for each in results if each is not None), None)

    def keep(self, options: Hashable, arguments: Sequence[object], make: Callable[[], Shortcut]) -> None:
        """Files `make()` under the first tensor of a call, unless one has a meaning beyond its memory."""
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        plain = all(type(each) in PLAIN_TYPES and not has_lazy_values(each) for each in tensors)
        if not (COMPARES_METADATA and tensors and plain) or forward_ad._current_level >= 0:
            return
        key = (tensors[0].numel(), options, dispatch_modes())  # a mode must see the result being allocated
        if len(self._known) >= _MOST_KEYS and key not in self._known:
            self._all.clear()
            self._known.clear()
        self._put_first(key, _in_this_mode(make(), arguments))

    def _put_first(self, key: Hashable, first: Shortcut) -> None:
        others = [each for each in self._all.get(key, ()) if each is not first][: _MOST_PER_KEY - 1]

        def search(*arguments: Any) -> torch.Tensor | None:
            for shortcut in others:
                if (result := shortcut(*arguments)) is not None:
                    self._put_first(key, shortcut)
                    return result
            return None

        self._all[key], self._known[key] = (first, *others), (first, search)


def forget() -> None:
    for table in _tables:
        table.clear()


def _in_this_mode(shortcut: Shortcut, arguments: Sequence[Any]) -> Shortcut:
    """Ties a shortcut to each global setting that its call relied on. Most calls rely on none."""
    tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
    has_float = any(not isinstance(each, torch.Tensor | int | None) for each in arguments)
    for setting, matters in [
        (torch.is_grad_enabled, any(each.requires_grad for each in tensors)),
        (torch.is_inference_mode_enabled, torch.is_inference_mode_enabled()),
        (torch.get_default_dtype, has_float and not all(each.is_floating_point() for each in tensors)),
    ]:
        if matters:
            shortcut = _while_unchanged(setting, shortcut)
    return shortcut


def _while_unchanged(setting: Callable[[], object], shortcut: Shortcut) -> Shortcut:
    value = setting()
    return lambda *arguments: shortcut(*arguments) if setting() is value else None


def like(model: object) -> Callable[[Any], int]:
    """Tests for a tensor with the same metadata and alignment, whose storage still holds it, and gives its address.

    Anything else is like a value of the same type.
    """
    kind: Any = type(model)
    if not isinstance(model, torch.Tensor):
        return lambda value: type(value) is kind
    has_metadata, alignment = same_metadata(model), model.data_ptr() & 15
    elements, itemsize = reach(model.shape, model.stride()), model.itemsize

    def address(tensor: Any) -> int:
        try:
            if (
                type(tensor) is kind
                and (start := tensor.data_ptr()) & 15 == alignment
                and not tensor.is_nested
                and has_metadata(tensor)
                and (tensor.storage_offset() + elements) * itemsize <= tensor.untyped_storage().nbytes()
            ):
                return start if elements else 1  # an empty tensor has no address
        except RuntimeError:  # it has no storage
            pass
        return 0

    return address


def overlaps(out: torch.Tensor, source: object) -> range:
    """The values of `source's address - out's address` at which tensors like these two may share memory."""
    if not isinstance(source, torch.Tensor):
        return range(0)
    out_bytes, source_bytes = (reach(each.shape, each.stride()) * each.itemsize for each in (out, source))
    return range(1 - source_bytes, out_bytes)


def reusing_last(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Converts a number unless it is the very object of the last call. Equality would take -0.0 for 0.0."""
    last: tuple[object, Any] = (object(), None)

    def converted(number: Any) -> Any:
        nonlocal last
        seen = last  # one read, as other threads may replace it
        if seen[0] is not number:
            seen = last = (number, convert(number))
        return seen[1]

    return converted
