"""The parts of a graph: values, the operator calls between them, and the graph itself."""

import math
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import torch

from .._compat.dispatch import named_arguments, overload_by_name
from ..calls.dispatch import name_of
from ..calls.fp4 import PACKED

T = TypeVar("T")
P = ParamSpec("P")


class Storage:
    """Stands for one allocation. A value shares it with its views."""

    __slots__ = ()


@dataclass(eq=False, slots=True)
class Value:
    """One tensor of a graph, with the shape, dtype and device that it had in the recording."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    storage: Storage = field(default_factory=Storage)

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def is_float(self) -> bool:
        return is_float_dtype(self.dtype)


def is_float_dtype(dtype: torch.dtype) -> bool:
    """Whether each element of a dtype is one real or complex float. Packed fp4 counts as bits."""
    return dtype.is_complex or (dtype.is_floating_point and dtype != PACKED)


class Number(NamedTuple):
    """An argument that is a Python float, read from a value of one element."""

    value: Value


@dataclass(eq=False, slots=True)
class Node:
    """One call of an ATen operator. Its arguments are as they were passed, with a `Value` for each tensor."""

    operator: Any
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    results: Sequence[Value | None]  # with lists flattened, and None for what is no tensor
    written: Sequence[Value] = ()  # the operands that it changes in place
    override: Callable[..., Any] | None = None  # is called in the place of the operator
    name: str = field(init=False)  # such as "add", for `add_.Tensor` too
    operands: list[Value] = field(init=False)
    made: list[Value] = field(init=False)  # the results that are tensors

    def __post_init__(self) -> None:
        self.name = name_of(self.operator)
        self.operands = values_in((*self.args, *self.kwargs.values()))
        self.made = [each for each in self.results if each is not None]

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.args, self.kwargs, self.results, self.written, self.override
        return _unpickled_node, (str(self.operator), *fields)

    @property
    def is_view(self) -> bool:
        """Whether it only gives another view of its operand's memory."""
        return (
            bool(self.operands and self.made) and not self.written and self.made[0].storage is self.operands[0].storage
        )

    @property
    def named(self) -> dict[str, Any]:
        """All the arguments by their names in the operator's schema, with the defaults filled in."""
        return named_arguments(self.operator, tuple(self.args), dict(self.kwargs))

    def call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return (self.override or self.operator)(*args, **kwargs)

    def mapped(self, change: Callable[[Any], Any]) -> "Node":
        """Returns a copy with `change` applied to each argument, each item of a list argument, and each result."""

        def apply(argument: Any) -> Any:
            if type(argument) is Number:
                return Number(change(argument.value))
            return list(map(apply, argument)) if type(argument) is list else change(argument)

        kwargs = {name: apply(each) for name, each in self.kwargs.items()}
        args, results, written = (list(map(apply, each)) for each in (self.args, self.results, self.written))
        return Node(self.operator, args, kwargs, results, written, self.override)


def _unpickled_node(operator: str, *fields: Any) -> Node:
    return Node(overload_by_name(operator), *fields)


def values_in(arguments: Iterable[Any]) -> list[Value]:
    """Returns the values among some arguments, in order. An ATen argument is at most a flat list."""
    found = []
    for each in arguments:
        if type(each) is Value:
            found.append(each)
        elif type(each) is list or type(each) is Number:
            found += [item for item in each if type(item) is Value]
    return found


@dataclass(eq=False)
class Graph:
    """The operator calls of one run of a function, in order. A graph is never changed once it has been made."""

    inputs: Mapping[str, Value]
    nodes: Sequence[Node]
    outputs: Mapping[str, Value]
    constants: Mapping[Value, torch.Tensor] = field(default_factory=dict)  # tensors that came from elsewhere
    opaque: Collection[Value] = ()  # the constants that were computed from the inputs out of sight, as by NumPy
    steering: Sequence[Value] = ()  # whose elements decided a shape or a branch, or were read in Python
    derived: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # the cache of `per_graph`

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            Graph,
            (self.inputs, self.nodes, self.outputs, self.constants, self.opaque, self.steering),
            {"token": self.token},
        )

    @cached_property
    def token(self) -> str:
        """A name that only this graph and its unpickled copies have."""
        return uuid.uuid4().hex

    @cached_property
    def sources(self) -> list[Value]:
        """The inputs and constants that a node or an output uses."""
        used = {each for node in self.nodes for each in node.operands} | set(self.outputs.values())
        return [each for each in dict.fromkeys([*self.inputs.values(), *self.constants]) if each in used]

    @cached_property
    def values(self) -> list[Value]:
        return list(dict.fromkeys([*self.sources, *(each for node in self.nodes for each in node.made)]))

    @cached_property
    def producers(self) -> dict[Value, Node]:
        """The node that first gave each value."""
        given = set(self.sources)
        return {each: node for node in reversed(self.nodes) for each in node.made if each not in given}

    @cached_property
    def written(self) -> set[Storage]:
        return {each.storage for node in self.nodes for each in node.written}

    @cached_property
    def largest(self) -> int:
        """The number of elements in the largest value."""
        return max((each.numel for each in self.values), default=0)

    @cached_property
    def last_uses(self) -> list[list[Value]]:
        """The values that a replay can free after each node, listed in the order of `nodes`."""
        seen, found = set(self.outputs.values()), []
        for node in reversed(self.nodes):
            found.append([each for each in {*node.operands, *node.made} if each not in seen])
            seen.update(found[-1])
        return found[::-1]

    def behind(self, values: Iterable[Value]) -> list[Node]:
        """Returns the nodes on which these values depend, in order."""
        needed, kept = set(values), []
        storages = {each.storage for each in needed}
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.made) or any(each.storage in storages for each in node.written):
                kept.append(node)
                needed.update(node.operands)
                storages.update(each.storage for each in node.operands)
        return kept[::-1]

    def pruned(self, names: Iterable[str]) -> "Graph":
        """Returns the graph of the named outputs alone."""
        outputs = {name: self.outputs[name] for name in names}
        return replace(self, nodes=self.behind(outputs.values()), outputs=outputs)

    def overriding(self, functions: Mapping[Node, Callable[..., Any]]) -> "Graph":
        """Returns this graph with a function in the place of the operator of some nodes."""
        if not functions:
            return self
        return replace(self, nodes=[replace(x, override=functions[x]) if x in functions else x for x in self.nodes])

    def observing(self, operands: Mapping[str, tuple[Node, Value]]) -> "Graph":
        """Returns a graph whose outputs, by name, are operands of these nodes as they are just before the call."""
        outputs, before = {}, {}  # type: dict[str, Value], dict[Node, list[Node]]
        for name, (node, value) in operands.items():
            outputs[name] = replace(value, storage=Storage())
            before.setdefault(node, []).append(Node(torch.ops.aten.clone.default, [value], {}, [outputs[name]]))
        nodes = [each for node in self.nodes for each in (*before.get(node, ()), node)]
        return replace(self, nodes=nodes, outputs=outputs).pruned(outputs)

    def flow(self, start: Callable[[Value], T], step: Callable[[Node, list[T]], T]) -> dict[Storage, T]:
        """Propagates a fact from the sources to every storage. `step` gets a node and the facts of its operands."""
        facts = {each.storage: start(each) for each in self.sources}
        for node in self.nodes:
            if not node.is_view:
                fact = step(node, [facts[each.storage] for each in node.operands])
                for each in (*node.made, *node.written):
                    facts[each.storage] = fact
        return facts


def per_graph(function: Callable[Concatenate[Graph, P], T]) -> Callable[Concatenate[Graph, P], T]:
    """Caches a function of a graph and of hashable positional arguments, for as long as that graph lives."""

    @wraps(function)
    def cached(graph: Graph, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if (key := (function, *args)) not in graph.derived:
            graph.derived[key] = function(graph, *args, **kwargs)
        result: T = graph.derived[key]
        return result

    return cached
