"""Takes the tensors and NumPy arrays out of a call's arguments, whatever objects they lie in, and puts others back.

The checks know only tensors in lists, tuples and dicts. So an argument such as `Batch(x, w)` goes through them as
`{".x": x, ".w": w}`, and each call gets a fresh copy of the `Batch` that holds that call's tensors.
"""

import copy
import dataclasses
import logging
import warnings
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from enum import Enum
from functools import partial
from numbers import Number
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn import Module

from ..._compat.dispatch import is_from_torch_library
from ..._compat.tensors import module_attributes
from ...model.errors import UsageError
from ...model.nested import Route

_ARRAYS = (torch.Tensor, np.ndarray)
_CONTAINERS = (dict, list, tuple, deque)
_CONSTANTS = (Number, str, bytes, Enum, torch.dtype, torch.device)
_NOT_DATA = (type, ModuleType, FunctionType, Enum, logging.Logger)


class Packing:
    """Converts one call's arguments between the caller's objects and `flat`, which has their tensors in plain dicts."""

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.flat: dict[str, Any] = {}
        self.of_modules: set[int] = set()  # the ids of the parameters of the modules among the arguments
        self._objects: dict[str, tuple[Any, dict[str, Any]]] = {}  # each argument that is copied, with its leaves
        self._as_tensors: dict[int, torch.Tensor] = {}
        # A tensor's `.grad` and other attributes are further arguments. Each has its owner's name, route and attribute.
        self._attributes: dict[str, tuple[str, str, str]] = {}
        for name, value in arguments.items():
            for route, tensor in self._add(name, value).items():
                for attribute, held in _attributes_of(tensor).items():
                    self._add(f"{name}{route}.{attribute}", held)
                    self._attributes[f"{name}{route}.{attribute}"] = name, route, attribute

    def _add(self, name: str, value: Any) -> dict[str, Any]:
        """Takes one argument apart, and returns its tensors and arrays by their routes."""
        inside, self.flat[name] = list(_walk(value)), value
        leaves = {route: each for route, each, is_leaf in inside if is_leaf}
        arrays = {route: each for route, each in leaves.items() if isinstance(each, _ARRAYS)}
        mutable = [(route, each) for route, each, is_leaf in inside if not (is_leaf or isinstance(each, tuple))]
        with_del = [route for route, each in mutable if hasattr(each, "__del__")]  # a copy would release their handles
        if isinstance(value, torch.Tensor) or not (arrays or (mutable and not with_del)):
            return arrays
        if with_del:
            raise UsageError(f"{name}{with_del[0]} has a __del__, so it cannot be copied; pass its tensors instead")
        self.of_modules.update(id(x) for _, each in mutable if isinstance(each, Module) for x in each.parameters())
        self._objects[name] = value, leaves
        self.flat[name] = {
            Route(route): self._as_tensors.setdefault(id(each), _as_tensor(each, name + route))
            for route, each in arrays.items()
        }
        return arrays

    @contextmanager
    def unpacked(self, flat: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
        """Yields fresh copies of the arguments, which hold the tensors of `flat` in the place of the caller's."""
        arguments = self._copies(flat)
        with ExitStack() as undo:
            for key, (name, route, attribute) in self._attributes.items():
                owner = flat[name][route] if name in self._objects else flat[name]
                setattr(owner, attribute, arguments.pop(key))
                if attribute == "grad":  # or the check of a backward would take it for the kernel's
                    undo.callback(setattr, owner, "grad", None)
            yield arguments

    def _copies(self, flat: Mapping[str, Any]) -> dict[str, Any]:
        arguments, memo = dict(flat), dict[int, Any]()  # deepcopy takes what is in its memo as copied already
        for name, (value, leaves) in self._objects.items():
            for route, each in leaves.items():
                memo.setdefault(id(each), _like(each, flat[name][route]) if route in flat[name] else each)
            try:
                arguments[name] = copy.deepcopy(value, memo)
            except Exception as error:
                if not flat[name]:  # it holds no tensor
                    arguments[name] = value
                    continue
                raise UsageError(f"{name} cannot be copied ({error}); pass its tensors instead") from None
            found = _leaves(arguments[name])
            if stuck := [route for route in flat[name] if found.get(route) is not memo[id(leaves[route])]]:
                raise UsageError(f"{name}{stuck[0]} cannot be replaced in a copy of its owner; pass it by itself")
        return arguments

    def state(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Returns every leaf of the copied arguments by name, except for private attributes, which may be caches."""
        copied = [name for name in self._objects if name in arguments]
        named = ((name + route, each) for name in copied for route, each in _leaves(arguments[name]).items())
        return {name: each for name, each in named if "._" not in name}


def _is_record(value: Any) -> bool:
    return isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(type(value))


def _attributes_of(tensor: Any) -> dict[str, Any]:
    if not isinstance(tensor, torch.Tensor):
        return {}
    public = {name: each for name, each in vars(tensor).items() if not name.startswith("_")}
    return public | ({"grad": tensor.grad} if tensor.is_leaf and tensor.grad is not None else {})


def _leaves(value: Any) -> dict[str, Any]:
    return {route: each for route, each, is_leaf in _walk(value) if is_leaf}


def _walk(value: Any) -> Iterator[tuple[str, Any, bool]]:
    """Yields the route to each object inside `value`, the object, and whether it is a leaf. No object opens twice."""
    waiting, opened = [("", value)], set[int]()
    while waiting:
        route, each = waiting.pop()
        if id(each) not in opened:
            members = _members(each)
            yield route, each, members is None
            if members is not None:
                opened.add(id(each))
                waiting += [(route + step, member) for step, member in reversed(members.items())]


def _members(value: Any) -> dict[str, Any] | None:
    """Returns the items and attributes of an object by the step that leads to each, or None for a leaf."""
    # A Triton kernel holds its file's globals, and an operator of torch's is known by its identity.
    is_function = callable(value) and (type(value).__module__.startswith("triton.") or is_from_torch_library(value))
    if isinstance(value, _ARRAYS + _NOT_DATA) or is_function:
        return None
    if isinstance(value, MethodType):
        return {".__self__": value.__self__}
    attributes = module_attributes(value) if isinstance(value, Module) else dict(getattr(value, "__dict__", {}))
    slots = (x for kind in type(value).__mro__ for x in vars(kind).values() if isinstance(x, MemberDescriptorType))
    if hasattr(value, "__slots__") or isinstance(value, partial):
        attributes |= {each.__name__: getattr(value, each.__name__, None) for each in slots}
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, _CONTAINERS) else ()
    members = {f"[{key!r}]": each for key, each in items}
    members |= {f".{name}": each for name, each in attributes.items() if not name.startswith("__")}
    # An object of nothing but constants may be compared by identity, as a hand-made enum is, so it is not copied.
    is_constant = all(isinstance(each, _CONSTANTS) for each in members.values())
    return None if is_constant and not (isinstance(value, _CONTAINERS) or _is_record(value)) else members


def _as_tensor(value: torch.Tensor | np.ndarray, name: str) -> torch.Tensor:
    """Returns a tensor over an array's memory. torch has no negative strides, so those axes are reversed."""
    if isinstance(value, torch.Tensor):
        return value
    if type(value) is np.ndarray:
        with warnings.catch_warnings(), suppress(TypeError, ValueError):
            warnings.simplefilter("ignore")  # that it is read-only; only copies are written
            return torch.from_numpy(_reversed_like(value, value))
    raise UsageError(f"{name} is an array that torch cannot hold ({type(value).__name__} of {value.dtype})")


def _like(original: torch.Tensor | np.ndarray, tensor: torch.Tensor) -> torch.Tensor | np.ndarray:
    return _reversed_like(original, tensor.numpy()) if isinstance(original, np.ndarray) else tensor


def _reversed_like(original: np.ndarray, array: np.ndarray) -> np.ndarray:
    axes = tuple(axis for axis, stride in enumerate(original.strides) if stride < 0)
    return np.flip(array, axes) if axes else array
