"""Lays a call's arguments and its result out in shared memory, and reads them back with the same aliasing."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import torch

from .._compat.overrides import fresh_alias
from ..calls.dispatch import PLAIN_TYPES, is_plain, span, storage_bytes
from ..calls.inputs import Inputs
from ..calls.outputs import as_number, has_elements, share_memory
from ..model import dtypes
from ..model.call import Call

_ALIGNMENT = 512  # bytes, as torch's allocator has on a GPU

Constant = bool | int | float | str | None


class Form(NamedTuple):
    """The way in which a tensor views its memory."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int  # in elements

    @classmethod
    def of(cls, tensor: torch.Tensor, start: int) -> "Form":
        """Describes a tensor in memory that begins at the address `start`."""
        offset = (tensor.data_ptr() - start) // tensor.itemsize if tensor.numel() else 0
        return cls(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), tensor.stride(), offset)

    def over(self, memory: torch.Tensor) -> torch.Tensor:
        """Returns the tensor of this form in a flat tensor's memory. Raises if it would reach outside that."""
        dtype, flat = vars(torch)[self.dtype], storage_bytes(memory)
        return flat[: len(flat) - len(flat) % dtype.itemsize].view(dtype).as_strided(*self[1:])


class Node(msgspec.Struct, array_like=True):
    """One part of a result. `value` is a constant, the type's name for "other", or a tensor's index of memory."""

    kind: Literal["constant", "list", "tuple", "dict", "input", "tensor", "array", "other"]
    value: Constant = None
    form: Form | None = None
    keys: list[Constant] = []
    items: list["Node"] = []


class Block(NamedTuple):
    """The place of one tensor's bytes in a packed result."""

    start: int
    size: int
    on_cpu: bool


class Packed(NamedTuple):
    """The description of a result whose bytes are in shared memory."""

    root: Node
    blocks: list[Block]

    @property
    def size(self) -> int:
        return max((aligned(each.start + each.size) for each in self.blocks), default=0)


def aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def input_bytes(call: Call) -> int:
    return sum(aligned(each.buffer_bytes) for each in call.tensors)


def inputs_at(call: Call, memory: torch.Tensor, start: int = 0) -> Inputs:
    """Returns a call's arguments as tensors in shared memory. Each has a storage of its own, as any argument has."""
    buffers = {}
    for spec in call.tensors:
        storage = memory.untyped_storage()[start : start + spec.buffer_bytes]
        buffers[spec] = memory.new_empty(0, dtype=dtypes.to_torch(spec.dtype)).set_(storage)
        start += aligned(spec.buffer_bytes)
    return Inputs(call, buffers)


class Packer:
    """Describes a result, and holds its tensors until `write` copies them."""

    def __init__(self, result: Any, inputs: Sequence[torch.Tensor]) -> None:
        """Takes the flat buffers of the call's arguments, since a result that lies in one needs no copy."""
        self._inputs = inputs
        self._sources: list[torch.Tensor] = []  # as bytes; tensors that start at one address share an entry
        root, blocks, start = self._node(result), [], 0
        for each in self._sources:
            blocks.append(Block(start, len(each), each.is_cpu))
            start += aligned(len(each))
        self.packed = Packed(root, blocks)
        # Read now, since torch.compile's CUDA graphs make a result inaccessible at the next call.
        self.addresses = [each.data_ptr() for each in self._sources if len(each)]

    def write(self, memory: torch.Tensor) -> None:
        for (start, size, _), source in zip(self.packed.blocks, self._sources, strict=True):
            memory[start : start + size].copy_(source)

    def _node(self, value: Any) -> Node:
        """Goes by real types and their built-in methods, so that no code of the solution's can fill a result late."""
        kind = type(value)
        if kind in PLAIN_TYPES and is_plain(tensor := fresh_alias(value)):
            return self._tensor(tensor.resolve_conj().resolve_neg())
        if kind is np.ndarray and value.shape and has_elements(value):
            return msgspec.structs.replace(self._tensor(torch.from_numpy(value.copy())), kind="array")
        if kind.__module__ == "numpy":
            value = as_number(value)
        if value is None or type(value) is str or (type(value) in (bool, int, float) and has_elements(value)):
            return Node("constant", value)
        if issubclass(kind, list):
            return Node("list", items=list(map(self._node, list.__iter__(value))))
        if issubclass(kind, tuple):
            return Node("tuple", items=list(map(self._node, tuple.__iter__(value))))
        if issubclass(kind, dict):
            return Node("dict", keys=list(dict.keys(value)), items=list(map(self._node, dict.values(value))))
        return Node("other", kind.__name__)

    def _tensor(self, tensor: torch.Tensor) -> Node:
        for index, each in enumerate(self._inputs):
            if share_memory(tensor, each):
                return Node("input", index, Form.of(tensor, each.data_ptr()))
        if span(tensor) > 2 * tensor.numel():  # a slice of something far larger
            tensor = tensor.contiguous()
        source = storage_bytes(tensor)[tensor.storage_offset() * tensor.itemsize :][: span(tensor) * tensor.itemsize]
        alike = (at for at, each in enumerate(self._sources) if len(source) and each.data_ptr() == source.data_ptr())
        index = next(alike, len(self._sources))
        self._sources[index : index + 1] = [max([source, *self._sources[index : index + 1]], key=len)]
        return Node("tensor", index, Form.of(tensor, tensor.data_ptr()))


def copied_blocks(packed: Packed, memory: torch.Tensor) -> list[torch.Tensor]:
    """Copies a packed result's bytes out of shared memory, where the child could still change them."""
    return [
        memory[at : at + size].to("cpu" if on_cpu else memory.device, copy=True) for at, size, on_cpu in packed.blocks
    ]


def unpack(node: Node, blocks: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]) -> Any:
    """Rebuilds a result over `copied_blocks` and the buffers of the judge's own arguments."""
    items = [unpack(each, blocks, inputs) for each in node.items]
    match node.kind:
        case "constant":
            return node.value
        case "list" | "tuple":
            return items if node.kind == "list" else tuple(items)
        case "dict":
            return dict(zip(node.keys, items, strict=True))
        case "other":  # a guard names its type, and fails it
            return type(str(node.value), (), {})()
    assert node.form and isinstance(node.value, int)
    tensor = node.form.over((inputs if node.kind == "input" else blocks)[node.value])
    return tensor.numpy() if node.kind == "array" else tensor
