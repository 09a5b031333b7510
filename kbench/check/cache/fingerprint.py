"""Hashes a function or a value together with everything that it can reach.

A hash of source files would not do. It would miss a global that a kernel's file has assigned and a model's weights,
and it would change with each edit of a kernel that shares its file with the reference.
"""

import copyreg
import ctypes
import dis
import gc
import hashlib
import importlib.util
import io
import logging
import os
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import torch

from ..._compat.overrides import operator_path
from ..._compat.tensors import storage_id
from ...calls.dispatch import is_plain
from ...model.loaded import is_shared_library
from .checksum import checksum
from .origins import Origin, origin_of, origin_of_file

_MAX_OBJECTS = 200_000  # about a second's work
_BY_REPR = (type(None), type(...), bool, int, float, complex, range, torch.dtype, torch.device, torch.Size)
_WITHOUT_EFFECT = (io.TextIOBase, logging.Logger, type(threading.Lock()), type(threading.RLock()))
_LRU_CACHE: Any = type(lru_cache(len))
_CODE = (FunctionType, BuiltinFunctionType, type, ModuleType, staticmethod, classmethod, property, _LRU_CACHE)
# These differ between two processes that loaded the same file, or say nothing of behaviour.
_INCIDENTAL = {
    *("__builtins__", "__cached__", "__dict__", "__doc__", "__file__", "__firstlineno__", "__loader__", "__module__"),
    *("__name__", "__package__", "__path__", "__slotnames__", "__spec__", "__warningregistry__", "__weakref__"),
    *("__annotations__", "__dataclass_fields__", "__dataclass_params__", "__orig_bases__", "_abc_impl"),
}
# Code that uses one of these builtins or functions may reach anything.
_DYNAMIC_BUILTINS = {"eval", "exec", "globals", "__import__"}
_DYNAMIC_FUNCTIONS = {"import_module", "run_path", "CDLL", "cdll", "load_inline", "load_file", "safe_open"}


class Unhashable(Exception):
    """Raised for something that a fingerprint cannot see into, such as the user's compiled code."""


class Fingerprint:
    """The hash of a value, with the means to notice later that the value has changed. Raises Unhashable."""

    def __init__(self, value: Any) -> None:
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, Any]] = {}  # by id, with the object so that no id is used twice
        self._storages: dict[int, int] = {}
        self._bindings: list[tuple[Mapping[Any, Any], Any]] = []
        self._tensors: list[torch.Tensor] = []
        self._statistics: set[int] = set()  # the ids of modules' buffers, which a call in training mode updates
        try:
            self._add(value)
        except Exception as error:  # a user's __reduce__ may raise anything
            raise Unhashable(str(error)) from None
        self.digest = self._hash.digest()
        self._seen.clear()

    def bound(self) -> list[Any]:
        """Returns the objects that are now in the globals, attributes and dicts that went into the hash."""
        return [namespace.get(name) for namespace, name in self._bindings]

    def weights(self) -> list[torch.Tensor]:
        """Returns the tensors that the value holds, and that calling it should leave as they are."""
        return [each for each in self._tensors if id(each) not in self._statistics]

    def _write(self, *words: object) -> None:
        self._hash.update(ascii(words).encode())

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in _BY_REPR:
            self._write(value)
        elif kind is str:
            self._write(value, os.environ.get(value) if value.isidentifier() else None)
        elif kind is bytes:
            self._write(hashlib.sha256(value).digest())
        elif kind is tuple:  # whether two equal ones are one object is up to the compiler
            self._add_all("tuple", *value)
        elif kind in (set, frozenset):
            self._write("set", sorted(Fingerprint(each).digest for each in value))
        elif id(value) in self._seen:
            self._write("again", self._seen[id(value)][0])
        elif len(self._seen) >= _MAX_OBJECTS:
            raise Unhashable("too many objects")
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _add_all(self, label: str, *values: Any) -> None:
        self._write(label, len(values))
        for each in values:
            self._add(each)

    def _add_object(self, value: Any) -> None:
        if path := operator_path(value):
            if path.partition(".")[0] != "aten":
                raise Unhashable(f"the custom operator {path}")
            self._write(path)
        elif isinstance(value, torch.Tensor):
            self._add_tensor(value)
        elif type(value) is list:
            self._add_all("list", *value)
        elif type(value) in (dict, MappingProxyType):
            self._bindings += [(value, key) for key in value]
            self._add_all("dict", *value.items())
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, type | ModuleType):
            self._add_namespace(value)
        elif isinstance(value, CodeType):
            names = value.co_names, value.co_varnames, value.co_freevars
            counts = value.co_argcount, value.co_kwonlyargcount, value.co_flags
            self._add_all("code", value.co_code, value.co_consts, names, counts)
        elif isinstance(value, BuiltinFunctionType):
            self._add_builtin(value)
        elif (parts := _parts_of_wrapper(value)) is not None:
            self._add_all(type(value).__qualname__, *parts)
        else:
            self._add_instance(value)

    def _add_instance(self, value: Any) -> None:
        """Adds an object's class, and the state that pickle would write."""
        if isinstance(value, torch.nn.Module):
            self._statistics.update(map(id, value.buffers(recurse=False)))
        reducer = copyreg.dispatch_table.get(type(value))
        reduced = reducer(value) if reducer else value.__reduce_ex__(2)
        is_only_named = isinstance(reduced, str) and origin_of(type(value)) is Origin.USER  # as Cython's functions are
        if is_only_named or isinstance(value, ctypes.CDLL):
            raise Unhashable(f"the compiled code of a {type(value).__name__}")
        parts = (reduced,) if isinstance(reduced, str) else reduced
        self._add_all("object", type(value), *(list(x) if isinstance(x, Iterator) else x for x in parts))

    def _add_tensor(self, tensor: torch.Tensor) -> None:
        if not is_plain(tensor):
            raise Unhashable(f"a {type(tensor).__name__} that is not dense")
        self._write(tensor.dtype, tensor.device, tensor.shape, tensor.stride(), tensor.storage_offset())
        self._write(tensor.is_conj(), tensor.is_neg(), tensor.requires_grad)
        if storage_id(tensor) not in self._storages:
            self._storages[storage_id(tensor)] = len(self._storages)
            self._tensors.append(tensor)
            self._write(checksum(tensor.untyped_storage()))
        self._add_all("in", self._storages[storage_id(tensor)], *vars(tensor).items())

    def _add_builtin(self, function: BuiltinFunctionType) -> None:
        owner = function.__self__
        if function.__module__ is None and not isinstance(owner, ModuleType):  # a bound method, such as `{}.get`
            self._add_all(function.__qualname__, owner)
            return
        home = function.__module__ or owner.__name__  # type: ignore[attr-defined]
        if origin_of(sys.modules.get(home.partition(".")[0]) or ModuleType(home)) is Origin.USER:
            raise Unhashable(f"the compiled function {function.__name__}")
        self._write(home, function.__name__)

    def _add_function(self, function: FunctionType) -> None:
        code, origin = function.__code__, origin_of(function)
        if origin is Origin.FRAMEWORK:
            self._write(code.co_filename, code.co_firstlineno, function.__qualname__)
            if "_dynamo" in code.co_filename and hasattr(function, "__wrapped__"):  # its closure holds the compiler
                self._add(function.__wrapped__)
                return
        else:
            self._add_all("function", code, *vars(function).items())
        cells = [each.cell_contents for each in function.__closure__ or () if gc.get_referents(each)]
        self._add_all("closure", *cells, function.__defaults__, function.__kwdefaults__)
        if origin is Origin.FRAMEWORK:
            return
        codes = list(_with_nested(code))
        if origin is Origin.USER:
            for each in codes:
                _require_static(each)
        names = sorted({name for each in codes for name in each.co_names})
        self._add_named(function.__globals__, names, with_data=origin is Origin.USER, attributes=names)

    def _add_namespace(self, owner: type | ModuleType) -> None:
        """Adds a class or a module. All of a user's counts, since `getattr` may ask for any name."""
        origin, names = origin_of(owner), sorted(vars(owner))
        if origin is not Origin.USER:
            self._write(*((owner.__module__, owner.__qualname__) if isinstance(owner, type) else (owner.__name__,)))
        if isinstance(owner, type):
            if origin is not Origin.FRAMEWORK:
                self._add_all(owner.__qualname__, *owner.__bases__)
                self._add_named(vars(owner), names, with_data=origin is Origin.USER)
        elif origin is Origin.USER:
            if is_shared_library(Path(vars(owner).get("__file__") or "")):
                raise Unhashable(f"the extension {owner.__name__}")
            self._add_named(vars(owner), names, with_data=True)

    def _add_named(
        self, namespace: Mapping[str, Any], names: list[str], with_data: bool, attributes: list[str] | None = None
    ) -> None:
        """Adds some values of a namespace, and these `attributes` of the installed modules among them."""
        for name in names:
            if name in _INCIDENTAL or name not in namespace:
                continue
            if isinstance(value := namespace[name], _CODE) or with_data:
                self._bindings.append((namespace, name))
                self._add_all(name, value)
            if attributes and isinstance(value, ModuleType) and origin_of(value) is Origin.INSTALLED:
                self._add_named(vars(value), attributes, False, [each for each in attributes if each != name])


def _parts_of_wrapper(value: Any) -> list[Any] | None:
    """Returns what decides the behaviour of an object that pickle refuses or writes by name, or None for any other."""
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, weakref.ref):
        return [value()]
    if isinstance(value, _LRU_CACHE):
        # What it holds may have come from anywhere, and only the garbage collector can list that.
        is_filled = value.cache_info().currsize and origin_of(value.__wrapped__) is Origin.USER
        return [value.__wrapped__, *(each for each in gc.get_referents(value) if is_filled and each is not vars(value))]
    if isinstance(value, _WITHOUT_EFFECT) or type(value).__name__ == "_lru_list_elem":  # the cache lists its contents
        return []
    if type(value).__module__.startswith("triton.runtime") and hasattr(value, "fn"):
        return [value.fn, getattr(value, "configs", None), getattr(value, "values", None)]
    return None


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _with_nested(each)


def _require_static(code: CodeType) -> None:
    """Raises Unhashable if a user's code finds other code only as it runs: by an import, or in `torch.ops`."""
    if names := _DYNAMIC_FUNCTIONS.intersection(code.co_names):
        raise Unhashable(f"it uses {min(names)}")
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for (before, each), (_, after) in pairwise(pairwise([instructions[0], *instructions])):
        if each.opname == "LOAD_GLOBAL" and each.argval in _DYNAMIC_BUILTINS:
            raise Unhashable(f"it uses {each.argval}")
        if each.opname == "IMPORT_NAME" and not _is_installed(each.argval):
            raise Unhashable(f"it imports {each.argval}")
        if (before.argval, each.argval) in (("torch", "ops"), ("sys", "modules")) and after.argval != "aten":
            raise Unhashable(f"it uses {before.argval}.{each.argval}")


def _is_installed(module: str) -> bool:
    spec = importlib.util.find_spec(module.partition(".")[0]) if module else None
    if not (spec and spec.origin):
        return False
    return not spec.has_location or origin_of_file(spec.origin) is not Origin.USER
