"""Finds the name under which a recorded table can import a function, a class or an object."""

import sys
from types import ModuleType
from typing import NamedTuple

import torch

from ..._compat.dispatch import is_operator
from ..._compat.interception import NATIVE_NN_MODULE, custom_op_function, is_custom_op

# torch's functions say that they come from private modules, and often under another name.
TORCH_NAMESPACES = ("torch", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special", NATIVE_NN_MODULE)
_SCRIPT_MODULES = ("__main__", "__mp_main__")


class NotRecordable(Exception):
    """Raised for a call that a table cannot describe. Its message is the reason, to follow "because"."""


class Name(NamedTuple):
    """An importable name, such as `torch.nn.functional.linear`, split into its module and the rest."""

    module: str
    path: str  # within the module

    def __str__(self) -> str:
        return f"{self.module}.{self.path}"


def name_of(value: object) -> Name | None:
    """Returns the importable name of a function, a class or an operator, or None if it has none."""
    if is_operator(value):
        return Name("torch", f"ops.{value}")
    declared = custom_op_function(value) if is_custom_op(value) else value
    module, path = getattr(declared, "__module__", None) or "", getattr(declared, "__qualname__", "")
    if module.partition(".")[0] in ("torch", ""):
        public = (_name_in_module(each, value) for each in TORCH_NAMESPACES)
        if found := next(filter(None, public), None):
            return found
        if getattr(torch.Tensor, method := path.rpartition(".")[2], None) is value:
            return Name("torch", f"Tensor.{method}")
    if module in _SCRIPT_MODULES or module not in sys.modules:
        return None
    held: object = sys.modules[module]
    for part in path.split("."):
        held = getattr(held, part, None)
    return Name(module, path) if held is value else _name_in_module(module, value)


def global_name_of(value: object) -> Name | None:
    """Searches every loaded module for a global that holds an object, and returns its name or None.

    This is for an instance, which does not know where it was defined. `sys.modules` lists a module after those that it
    imports, so the defining module is found first.
    """
    modules = (name for name, each in list(sys.modules.items()) if type(each) is ModuleType)
    return next(filter(None, (_name_in_module(each, value) for each in modules if each not in _SCRIPT_MODULES)), None)


def _name_in_module(module: str, value: object) -> Name | None:
    names = [name for name, each in list(vars(sys.modules[module]).items()) if each is value]
    own = getattr(value, "__name__", "")
    return Name(module, own if own in names else names[0]) if names else None
