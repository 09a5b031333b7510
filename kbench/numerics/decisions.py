"""Where a reference decides something by a float: it rounds to a step, compares, or picks the largest.

A rounding error in that float can change the outcome by far more than a rounding.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

import torch

from ..calls.dispatch import holds_floats, is_plain, tensors_in
from ..calls.inputs import is_inexact
from ..graph import Node, Replay, Value
from ..graph.nodes import Storage
from ..graph.operators import is_lossless, reads_no_element
from ..model.workspace import Workspace
from . import elements
from .simulation import Simulation, Term
from .tolerance import Tolerance

SELECTIONS = ("topk", "sort", "argmax", "argmin", "max", "min", "kthvalue", "median", "nanmedian")

_ROUNDINGS = ("round", "floor", "ceil", "trunc", "sign")
_COMPARISONS = ("gt", "ge", "lt", "le", "bucketize", "searchsorted")
_EXACT_ON_INTEGERS = ("add", "sub", "rsub", "mul", "mm", "bmm", "addmm", "sum", "cumsum", "convolution")
_LEEWAY_UNITS = 3


def cast_target(node: Node) -> torch.dtype | None:
    """Returns the dtype that a node casts to or views its operand as, or None for any other operator."""
    is_cast = node.name == "copy" or (node.name == "_to_copy" and node.kwargs.get("dtype"))
    return node.made[0].dtype if is_cast or node.operator is torch.ops.aten.view.dtype else None


def cast_limits(node: Node) -> tuple[float, float] | None:
    """The least and the largest value that a cast can give. None for any other operator, and for a view of bits."""
    if not (target := cast_target(node)) or node.name == "view":
        return None
    info = torch.finfo(target) if target.is_floating_point else torch.iinfo(target)
    return float(info.min), float(info.max)


def deciding_operands(node: Node) -> list[int]:
    """Returns the positions of the tensors by which a node decides, or none if it is no decision."""
    if node.name in SELECTIONS:
        gives_indices = node.name.startswith("arg") or len(node.results) == 2
        return [0] if gives_indices and not node.written and node.operands[0].numel else []
    target = cast_target(node)
    if target and not (target is torch.bool or target.is_complex or (target.is_floating_point and target.itemsize > 1)):
        positions = [1 if node.name == "copy" else 0]
    else:
        positions = [0] if node.name in _ROUNDINGS else [0, 1] if node.name in _COMPARISONS else []
    return [each for each in positions if type(value := node.args[each]) is Value and _is_real(value)]


def _is_real(value: Value) -> bool:
    return value.dtype.is_floating_point and value.dtype.itemsize > 1 and value.numel > 0


class Survey(Replay):
    """Finds the decisions that rest on a rounded value, in a replay of the reference as it is."""

    def __init__(self) -> None:
        self.positions: dict[Node, int] = {}  # of that value among the arguments
        self.operands: dict[Node, torch.Tensor] = {}
        self._rounded: set[Storage] = set()

    def is_rounded(self, value: Value) -> bool:
        return value.storage in self._rounded

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        deciding = deciding_operands(node)
        # If both sides are rounded there is no leeway: in `x >= x.max()` they share one error.
        rounded = [each for each in deciding if self.is_rounded(node.args[each])]
        if len(rounded) == 1 and not node.override:  # an overridden node's result is fixed
            self.positions[node], self.operands[node] = rounded[0], args[rounded[0]].clone()
        if node.is_view:
            return super().evaluate(node, args, kwargs)
        is_step, inherits = bool(deciding) and node.name not in SELECTIONS, any(map(self.is_rounded, node.operands))
        is_rounded = not is_step and (inherits or _may_round(node, args, kwargs))
        made = super().evaluate(node, args, kwargs)
        if node.name in ("exp2", "pow") and not inherits and _holds_powers_of_two(made):
            is_rounded = False
        for each in node.made:
            (self._rounded.add if is_rounded and each.is_float else self._rounded.discard)(each.storage)
        return made


def _may_round(node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether an operator can round its result when its operands are exact.

    Moving, selecting, scaling by a power of two and arithmetic on whole numbers cannot, so `x.round()` has one right
    answer.
    """
    name, numbers = node.name, [x for x in (*args, *kwargs.values()) if type(x) is float]
    if target := cast_target(node):
        source = node.operands[-1].dtype
        return source.is_floating_point and target.is_floating_point and target.itemsize < source.itemsize
    if is_lossless(node) or reads_no_element(node):
        return False
    if name in ("mul", "div") and _holds_powers_of_two(args[1]):
        return False
    if name not in _EXACT_ON_INTEGERS or not all(map(float.is_integer, numbers)):
        return True
    return not all(map(_holds_integers, tensors_in([*args, *kwargs.values()])))


def _holds_powers_of_two(operand: Any) -> bool:
    if not isinstance(operand, torch.Tensor):
        return type(operand) in (int, float) and abs(math.frexp(operand)[0]) == 0.5
    is_real = is_plain(operand) and operand.is_floating_point()
    return is_real and bool((elements.sample(operand).double().frexp().mantissa.abs() == 0.5).all())


def _holds_integers(tensor: torch.Tensor) -> bool:
    """Whether a tensor holds whole numbers, in an integer dtype or a float of at least 32 bits."""
    if not holds_floats(tensor):
        return True
    is_wide = is_plain(tensor) and is_inexact(tensor) and not tensor.is_complex() and tensor.itemsize > 2
    return is_wide and not elements.sample(tensor).frac().any()


def measure_leeway(term: Term, survey: Survey, precision: str | None) -> Callable[[Node], torch.Tensor]:
    """Returns a function that says how far rounding may move each element of the value that a decision rests on."""

    def key(node: Node) -> object:
        value = node.args[survey.positions[node]]
        return node if value.storage in term.graph.written else value  # several thresholds often test one value

    sharing = {key(node): node for node in survey.operands}
    names = {node: str(number) for number, node in enumerate(sharing.values())}
    graph = term.graph.observing({name: (node, node.args[survey.positions[node]]) for node, name in names.items()})
    operands = {name: survey.operands[node] for node, name in names.items()}
    tolerance = Tolerance(Simulation([Term(graph, term.inputs)], operands, Workspace()))

    @cache
    def leeway(node: Node) -> torch.Tensor:
        operand = survey.operands[node]
        found = torch.empty_like(operand, dtype=torch.promote_types(operand.dtype, torch.float32))
        for window in elements.windows(operand.shape):
            *_, allowance = islice(tolerance.models(names[node], precision, window)[0], 2)
            is_fixed = (allowance.exact == 0) & (operand[window] == 0)
            found[window] = (_LEEWAY_UNITS * allowance.unit).nan_to_num_(0, 0).masked_fill_(is_fixed, 0)
        return found

    return lambda node: leeway(sharing[key(node)])
