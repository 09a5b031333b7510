"""Working out the same types again for every operation is half of the interpreter's time, so they are remembered."""

from typing import Any

import triton.language as tl

_make_block, _make_tensor, _are_equal = tl.block_type.__init__, tl.tensor.__init__, tl.dtype.__eq__
_blocks: dict[object, dict[str, Any]] = {}
_tensors: dict[str, dict[str, Any]] = {}


def _block(self: Any, element: Any, shape: Any) -> None:
    sizes = shape.values if isinstance(shape, tl.tuple) else shape
    key = element.name, *(getattr(each, "value", each) for each in sizes)
    if not all(type(each) is int for each in key[1:]):  # it will say what is wrong
        _make_block(self, element, shape)
    elif known := _blocks.get(key):
        self.__dict__ = known.copy()
    else:
        _make_block(self, element, shape)
        _blocks[key] = vars(self).copy()


def _tensor(self: Any, handle: Any, type: Any) -> None:
    if known := _tensors.get(type.name):
        self.__dict__ = {**known, "handle": handle}
    else:
        _make_tensor(self, handle, type)
        _tensors[type.name] = {**vars(self), "handle": None}


def _equal(self: Any, other: Any) -> bool:
    return bool(self.name == other.name if type(other) is tl.dtype else _are_equal(self, other))


PATCHES = [(tl.block_type, "__init__", _block), (tl.tensor, "__init__", _tensor), (tl.dtype, "__eq__", _equal)]
