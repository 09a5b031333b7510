"""The name under which another process can import something."""

import sys
from types import ModuleType
from typing import NamedTuple

import torch
from torch._library.custom_ops import CustomOpDef

# torch's functions say that they come from private modules, and often under another name.
TORCH_NAMESPACES = ("torch", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.special", "torch._C._nn")
_SCRIPT = ("__main__", "__mp_main__")


class NotRecordable(Exception):
    """A table cannot describe this call. The message completes "because ..."."""


class Name(NamedTuple):
    module: str
    path: str  # within the module

    def __str__(self) -> str:
        return f"{self.module}.{self.path}"


def name_of(value: object) -> Name | None:
    if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        return Name("torch", f"ops.{value}")
    declared = value._init_fn if isinstance(value, CustomOpDef) else value
    module, path = getattr(declared, "__module__", None) or "", getattr(declared, "__qualname__", "")
    if module.partition(".")[0] in ("torch", ""):
        public = (_search(each, value) for each in TORCH_NAMESPACES)
        if found := next(filter(None, public), None):
            return found
        if getattr(torch.Tensor, method := path.rpartition(".")[2], None) is value:
            return Name("torch", f"Tensor.{method}")
    if module in _SCRIPT or module not in sys.modules:
        return None
    held: object = sys.modules[module]
    for part in path.split("."):
        held = getattr(held, part, None)
    return Name(module, path) if held is value else _search(module, value)


def global_name_of(value: object) -> Name | None:
    """For an object that does not know where it was made. A module is listed after those that it imports."""
    modules = (name for name, each in list(sys.modules.items()) if type(each) is ModuleType)
    return next(filter(None, (_search(each, value) for each in modules if each not in _SCRIPT)), None)


def _search(module: str, value: object) -> Name | None:
    names = [name for name, each in list(vars(sys.modules[module]).items()) if each is value]
    own = getattr(value, "__name__", "")
    return Name(module, own if own in names else names[0]) if names else None
