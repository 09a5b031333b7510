"""Whether a reference has one right answer in floats, told from the operators in its graph."""

from enum import Enum, auto
from typing import Any

import torch

from ..graph import Graph, Node, Value, per_graph
from ..graph.operators import is_lossless

_ONE_ROUNDING = ("add", "sub", "rsub", "mul")  # not div or sqrt, which a GPU approximates by default


class Unique(Enum):
    """The sense in which a reference's floating outputs have one right answer."""

    IN_BITS = auto()  # one IEEE operation
    IN_VALUE = auto()  # a selection, which may as well pick either zero


@per_graph
def uniqueness(graph: Graph, is_drop_in: bool) -> Unique | None:
    """Returns the sense in which a reference's answer is unique, or None if rounding leaves a choice.

    With `is_drop_in` the kernel promises to cast and to pick zeros as torch does, so neither is a choice.
    """
    if any(each in graph.opaque for each in graph.sources):
        return None
    roundings = 0
    for node in graph.nodes:
        dtypes = {each.dtype for each in (*node.operands, *node.made) if each.dtype is not torch.bool}
        if node.name in _ONE_ROUNDING and any(each.is_float for each in (*node.operands, *node.made)):
            roundings += 1
            is_known = roundings == 1 and _has_unique_result(node, dtypes, is_drop_in)
        else:
            is_known = is_lossless(node)
        if not is_known:
            return None
    return Unique.IN_BITS if is_drop_in or roundings == len(graph.nodes) else Unique.IN_VALUE


@per_graph
def only_moves(graph: Graph, output: str) -> bool:
    """Whether one output only holds exact values of the inputs, whatever is computed for the others."""
    own = graph.pruned([output])
    return all(map(is_lossless, own.nodes)) and not any(each in graph.opaque for each in own.sources)


def _has_unique_result(node: Node, dtypes: set[torch.dtype], is_drop_in: bool) -> bool:
    """Whether an addition, subtraction or multiplication on tensors of `dtypes` leaves a kernel no choice."""
    if any(type(each) not in (Value, bool, int, float, complex) for each in node.args):
        return False  # a number that was computed in Python
    operands: list[Any] = [
        torch.zeros((1,) * bool(x.shape), dtype=x.dtype, device="cpu") if type(x) is Value else x for x in node.args[:2]
    ]
    promoted, alpha = torch.result_type(*operands), node.named.get("alpha", 1)
    if promoted.is_complex:
        # torch's own loops disagree on a complex product, unless a factor is purely real or purely imaginary.
        return is_drop_in and node.name != "mul" and not (alpha.real and alpha.imag)
    if not promoted.is_floating_point:
        return True  # integer arithmetic, which is only cast to a floating `out`
    if alpha not in (1, -1):
        return False  # the product with alpha may be rounded, or fused into an FMA
    if is_drop_in:
        return True
    # Another kernel may skip a cast to the promoted dtype, as torch does with a scalar on a GPU.
    return len(dtypes) == 1 and all(_fits(each, promoted) for each in operands if type(each) in (int, float))


def _fits(number: float, dtype: torch.dtype) -> bool:
    """Whether `dtype` holds `number` exactly."""
    return bool(torch.tensor(float(number), dtype=torch.float64, device="cpu").to(dtype).item() == number)


@per_graph
def is_one_addition(graph: Graph) -> bool:
    """Whether a reference is a single real `add` or `sub`, for which no other formula or approximation exists."""
    names = [node.name for node in graph.nodes if not node.is_view]
    is_plain = not any(each.dtype.is_complex or each in graph.opaque for each in graph.sources)
    return is_plain and names in (["add"], ["sub"], ["rsub"])
