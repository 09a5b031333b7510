"""Records the ATen operators that a function calls, and notices where data leaves them for Python."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.overrides import TorchFunctionMode

from .._compat.dispatch import CAST, written_arguments
from .._compat.runtime import uncompiled
from ..calls.dispatch import OperatorHook, has_tag, is_plain
from ..system.garbage import without_gc
from .nodes import Graph, Node, Number, Storage, Value, values_in
from .operators import is_lossless
from .replay import flattened

_READERS = {"tolist", "numpy", "__array__", "__dlpack__"}  # methods that show a tensor's data to other code
_LONGEST_LITERAL = 8  # characters; a float with a longer repr was probably computed
_LARGEST_COMMON_INTEGER = 16  # a small whole number such as 1.0 is not traced back to an `.item()`


def record(function: Callable[[], Mapping[str, torch.Tensor]], inputs: Mapping[str, torch.Tensor]) -> Graph:
    """Calls `function` once, and returns the graph from `inputs` to the tensors that it returns by name.

    A write that no operator makes, such as a Triton kernel's, is missing from the graph. Only a replay shows that.
    """
    recorder = Recorder()
    given = {name: recorder.define(each) for name, each in inputs.items()}
    with without_gc(), uncompiled(), _Readers(recorder), recorder:
        returned = function()
    outputs = {name: recorder.find(each) or recorder.constant(each, is_opaque=True) for name, each in returned.items()}
    opaque = recorder.opaque | (recorder.constants.keys() & outputs.values())  # no operator made those results
    return Graph(given, recorder.nodes, outputs, recorder.constants, opaque, recorder.steering)


class Recorder(OperatorHook):
    """Builds the nodes. A tensor is known by its storage and its geometry, and none is kept alive."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.constants: dict[Value, torch.Tensor] = {}
        self.opaque: set[Value] = set()
        self.steering: list[Value] = []
        self._storages: WeakKeyDictionary[Any, tuple[Storage, dict[object, Value]]] = WeakKeyDictionary()
        self._others: dict[int, tuple[torch.Tensor, Storage, dict[object, Value]]] = {}  # sparse ones and the like
        self._count = 0  # of values
        self._items: dict[float, Value] = {}  # a copy of each float that Python has read, by its value
        self._leaked: torch.dtype | None = None  # the narrowest dtype that other code may have computed from
        self._rounded: set[Storage] = set()  # by one of the nodes that have been surveyed
        self._surveyed = 0
        self._has_shown_floats = False

    def find(self, tensor: torch.Tensor) -> Value | None:
        _, views, key = self._place(tensor)
        return views.get(key)

    def define(self, tensor: torch.Tensor) -> Value:
        """Returns a tensor's value, which is new if the tensor is."""
        storage, views, key = self._place(tensor)
        if key not in views:
            views[key] = Value(() if tensor.is_nested else tuple(tensor.shape), tensor.dtype, tensor.device, storage)
            self._count += 1
        return views[key]

    def _place(self, tensor: torch.Tensor) -> tuple[Storage, dict[object, Value], object]:
        """Returns a tensor's storage, the known views of that, and the tensor's key among them."""
        if not is_plain(tensor):
            return *self._others.setdefault(id(tensor), (tensor, Storage(), {}))[1:], None
        if (known := self._storages.get(memory := tensor.untyped_storage())) is None:
            known = self._storages[memory] = Storage(), {}
        geometry = tensor.storage_offset(), tensor.shape, tensor.stride()
        return *known, (*geometry, tensor.dtype, tensor.is_conj(), tensor.is_neg())

    def constant(self, tensor: torch.Tensor, is_opaque: bool) -> Value:
        """Adds a tensor that no recorded operator made."""
        value = self.define(tensor)
        source = self._items.get(float(tensor)) if self._items and tensor.numel() == 1 and _is_real(tensor) else None
        if source and not value.shape:  # a number that was read, and made a tensor again
            self.nodes.append(Node(CAST, [source], _place_of(value), [value]))
            return value
        self.constants[value] = tensor.detach()
        if is_opaque:
            self.opaque.add(value)
            if self._leaked and value.is_float and not value.shape:  # a Python float is no more precise than its source
                value.dtype = self._leaked
        return value

    def read(self, tensor: torch.Tensor, as_array: bool = False) -> None:
        """Notes that code which is not recorded has seen a tensor's data, as Python's numbers or `as_array`."""
        if not (value := self.find(tensor)):
            return
        self.steering.append(value)
        for node in self.nodes[self._surveyed :]:
            if not is_lossless(node) or any(each.storage in self._rounded for each in node.operands):
                self._rounded.update(each.storage for each in node.made if each.is_float)
        self._surveyed = len(self.nodes)
        self._has_shown_floats |= value.is_float and value not in self.constants
        # Python computes in float64, so its results are exact if what it read was.
        if value.is_float and value not in self.constants and (as_array or value.storage in self._rounded):
            self._leaked = max(value.dtype, self._leaked or value.dtype, key=lambda each: torch.finfo(each).eps)

    def bypass(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        made = operator(*args, **kwargs)
        for each in flattened(made):
            if isinstance(each, torch.Tensor) and is_plain(each) and not self.find(each):
                self.constant(each, is_opaque=True)
        return made

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = self.begin(operator, args, kwargs)
        self.end(call, args, made := operator(*args, **kwargs))
        return made

    def begin(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Node:
        """Returns the node of a call that is about to be made, as yet with no results."""
        arguments = [self._argument(each) for each in args]
        keywords = {name: self._argument(each) for name, each in kwargs.items()}
        written = values_in(written_arguments(operator, arguments, keywords))
        for value in written:
            if value in self.constants:  # a replay must start from the old elements
                self.constants[value] = self.constants[value].clone()
        return Node(operator, arguments, keywords, (), written)

    def end(self, node: Node, args: tuple[Any, ...], made: Any) -> None:
        """Completes the node from `begin` with what its call returned, and adds it if it gives anything new."""
        known = self._count
        node.results = [self.define(each) if isinstance(each, torch.Tensor) else None for each in flattened(made)]
        node.made = [each for each in node.results if each is not None]
        if node.written or self._count > known:  # a `detach` or a repeated view gives nothing new
            self.nodes.append(node)
            if _has_dynamic_shape(node):
                self.steering += [each for each in (*node.operands, *node.made) if not each.is_float]
        elif node.name == "_local_scalar_dense":
            self._note_item(args[0], node.args[0], made)
        elif has_tag(node.operator, torch.Tag.data_dependent_output):
            self.steering += values_in(node.args)

    def _note_item(self, tensor: torch.Tensor, value: Value, number: Any) -> None:
        self.read(tensor)
        if type(number) is float and not (number.is_integer() and abs(number) <= _LARGEST_COMMON_INTEGER):
            self._items[number] = copy = Value((), value.dtype, value.device)
            self.nodes.append(Node(torch.ops.aten.view_copy.default, [value, []], {}, [copy]))

    def _argument(self, argument: Any) -> Any:
        if isinstance(argument, torch.Tensor):
            return self.find(argument) or self.constant(argument, is_opaque=self._has_shown_floats)
        if isinstance(argument, list | tuple):
            return [self._argument(each) if isinstance(each, torch.Tensor) else each for each in argument]
        if type(argument) is float:
            if argument in self._items:
                return Number(self._items[argument])
            if self._leaked and len(repr(argument)) > _LONGEST_LITERAL:
                return Number(self.constant(torch.tensor(argument, dtype=torch.float64, device="cpu"), is_opaque=True))
        return argument


class _Readers(TorchFunctionMode):
    """Tells a recorder of the reads of a tensor's data that do not go through the dispatcher."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _READERS:
            self._recorder.read(args[0], as_array=func.__name__ != "tolist")
        return func(*args, **(kwargs or {}))


def _place_of(value: Value) -> dict[str, Any]:
    return {"dtype": value.dtype, "device": value.device}


def _is_real(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and is_plain(tensor)


def _has_dynamic_shape(node: Node) -> bool:
    """Whether the shape of a node's result depends on its operands' elements."""
    if node.name == "index":
        return any(each.dtype in (torch.bool, torch.uint8) for each in node.operands[1:])
    return has_tag(node.operator, torch.Tag.dynamic_output_shape)
