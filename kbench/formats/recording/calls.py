"""Describes one real call as source text and numbers, which keep none of its arguments alive."""

import keyword
import math
from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._compat.interception import without_modes
from .contents import Contents, contents_of
from .modules import attributes_read, is_method_call
from .names import Name, NotRecordable, name_of
from .targets import Target
from .tensors import TensorForm, form_of

TENSOR_MARK = "\0"  # on both sides of a tensor's number in an argument's source; repr never writes it

_MAX_LIST_ITEMS = 256  # far more than a shape or a list of options has; a longer list may be the user's data


class ReferenceSetup(NamedTuple):
    """The context that a table's reference must recreate around the recorded function: autocast, and a module."""

    autocast: str = ""  # the arguments of torch.autocast
    module: Name | None = None  # the class, if the function is a method of a module
    attributes: tuple[str, ...] = ()  # of that module, which the call gives as keywords


class CallForm(NamedTuple):
    """A hashable description of a call, without its tensors' values. Calls with equal forms become one case."""

    reference: ReferenceSetup
    arguments: tuple[str, ...]  # as source
    tensors: tuple[TensorForm, ...]
    imports: frozenset[str]
    sizes: frozenset[int]  # every dimension and integer argument


class CallStats(NamedTuple):
    """The number of recorded calls of one form, and a summary of the values that their tensors held."""

    count: int  # type: ignore[assignment]
    contents: list[Contents]  # of each tensor, over all the calls

    def with_call(self, contents: list[Contents]) -> "CallStats":
        """Returns these statistics with one more call added, whose tensors held `contents`."""
        return CallStats(self.count + 1, [old.merged(new) for old, new in zip(self.contents, contents, strict=True)])


def describe(target: Target, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[CallForm, list[Contents]]:
    """Returns a call's form, and a summary of each tensor's values. Raises NotRecordable if no table can hold it."""
    reference = ReferenceSetup()
    if not target.is_bound and is_method_call(target.watched, args):
        kind, attributes = type(args[0]), attributes_read(args[0], target.watched)
        if twice := attributes.keys() & kwargs.keys():
            raise NotRecordable(f"{min(twice)} is both a keyword and an attribute of the module")
        reference = ReferenceSetup(module=name_of(kind) or Name("", kind.__name__), attributes=tuple(attributes))
        args, kwargs = args[1:], {**kwargs, **attributes}
    writer = _ArgumentWriter()
    # Neither another recording nor a profiler of the user's should see what is done here.
    with without_modes():
        positional = args[1:] if target.is_bound else args
        arguments = (*map(writer.spell, positional), *(writer.keyword(*each) for each in kwargs.items()))
        tensors = writer.tensors
        device = next((each.device.type for each in tensors if not each.is_cpu), "cpu")
        forms = tuple(form_of(each, device) for each in tensors)
        contents = [contents_of(each.detach(), writer.integers, kwargs.get("ignore_index")) for each in tensors]
    if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        reference = reference._replace(autocast=f'"{device}", {torch.get_autocast_dtype(device)}')
    sizes = frozenset([*writer.integers, *(size for each in forms for size in each.shape)])
    return CallForm(reference, arguments, forms, frozenset(writer.imports), sizes), contents


class _ArgumentWriter:
    """Writes arguments as Python source, and collects the tensors, integers and imports in them."""

    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []
        self.integers: set[int] = set()
        self.imports: set[str] = set()

    def keyword(self, name: str, value: Any) -> str:
        """Returns the source of a keyword argument."""
        is_plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
        return f"{name}={self.spell(value)}" if is_plain else f"**{self.spell({name: value})}"

    def spell(self, value: Any) -> str:
        """Returns the source of a value, with a placeholder for each tensor. Raises NotRecordable if it has none."""
        if isinstance(value, np.generic):
            value = value.item()
        kind = type(value)
        if isinstance(value, torch.Tensor):
            return self._tensor(value)
        if kind is int:
            self.integers.add(value)
        if value is None or value is ... or kind in (bool, int, str, range):
            return repr(value)
        if kind is float:
            return repr(value) if math.isfinite(value) else f'float("{value}")'
        if kind is complex:
            return f"complex({self.spell(value.real)}, {self.spell(value.imag)})"
        if kind is slice:
            return f"slice{self.spell((value.start, value.stop, value.step))}"
        if kind in (torch.dtype, torch.layout, torch.memory_format):
            return str(value)
        if kind is torch.device:
            return f'torch.device("{value.type}")'
        if isinstance(value, Enum) and value.name in kind.__members__:
            return f"{self._imported(kind)}[{value.name!r}]"
        if kind in (list, tuple, dict, torch.Size) or (isinstance(value, tuple) and hasattr(value, "_fields")):
            return self._container(value)
        if callable(value) and hasattr(value, "__name__"):
            return self._imported(value)
        raise NotRecordable(f"a table cannot spell an argument of type {kind.__name__}; record a function inside")

    def _tensor(self, tensor: torch.Tensor) -> str:
        """Returns a tensor's placeholder. A tensor that is passed twice gets the same one."""
        number = next((index for index, each in enumerate(self.tensors) if each is tensor), len(self.tensors))
        if number == len(self.tensors):
            self.tensors.append(tensor)
        return f"{TENSOR_MARK}{number}{TENSOR_MARK}"

    def _container(self, value: Any) -> str:
        if isinstance(value, dict):
            items = [f"{self.spell(key)}: {self.spell(each)}" for key, each in value.items()]
        else:
            items = [self.spell(each) for each in value]
        if sum(each.count(",") + 1 for each in items if TENSOR_MARK not in each) > _MAX_LIST_ITEMS:
            raise NotRecordable(f"an argument lists over {_MAX_LIST_ITEMS} values, which may be your data")
        inside = ", ".join(items)
        if hasattr(value, "_fields"):
            return f"{self._imported(type(value))}({inside})"
        if isinstance(value, tuple):
            return f"({inside},)" if len(items) == 1 else f"({inside})"
        return f"[{inside}]" if isinstance(value, list) else f"{{{inside}}}"

    def _imported(self, value: Any) -> str:
        """Returns the qualified name of a function or a class, and notes that its module must be imported."""
        if not (name := name_of(value)):
            raise NotRecordable(f"an argument needs {value.__name__}, which has no importable name")
        self.imports.add(name.module)
        return str(name)
