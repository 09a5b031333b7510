"""Replays a reference's graph in float64 with the roundings that a right kernel might make."""

import math
import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import cycle
from typing import Any, NamedTuple

import torch

from .._compat.runtime import whole_batch
from ..graph import Graph, Node, Value, per_graph
from ..graph.operators import ATTENTION, MATRIX_PRODUCTS, is_arithmetic, is_pointwise
from .allowance import ROUNDING
from .attention import sampled_attention
from .float64 import InFloat64, widened
from .stepwise import reassociated, stepwise
from .structure import (
    accumulators,
    adds_nothing,
    clamps_of_products,
    narrowable_products,
    products,
    roundoff_of,
    wide_side_storages,
)

STRETCHES = 61  # in one run, which takes them in turn; a prime, so that a loop's steps get other ones each time
_NEAR_KINK = 16  # roundings at a tensor's RMS; more than the largest error that one element may have


class Sites(Enum):
    """Where a kernel may round."""

    INTERMEDIATES = auto()  # every input and intermediate, but no accumulator that the reference keeps wider
    EVERYWHERE = auto()  # accumulators too, as a declared precision allows
    NARROWED_FACTORS = auto()  # the factors of products that depend on 16-bit inputs
    FACTORS = auto()  # the factors of all products


class Noise(NamedTuple):
    """The rounding to simulate."""

    roundoff: float
    sites: Sites
    is_stressed: bool = False  # by values that may be ill-conditioned
    is_backward: bool = False


class Plan(NamedTuple):
    """A float64 graph, and the places in it that are rounded."""

    graph: Graph
    sources: Mapping[Value, float]  # with the share of a rounding that each gets
    results: Collection[Node]
    operands: Mapping[Node, Sequence[int]]  # by position
    clamps: Collection[Node]


@per_graph
def plan_for(recorded: Graph, noise: Noise) -> Plan:
    """Returns the plan that simulates `noise` on a recorded graph."""
    rounds_results = noise.sites in (Sites.INTERMEDIATES, Sites.EVERYWHERE)
    graph, copies = stepwise(recorded, noise.roundoff * rounds_results, noise.is_stressed), list[Node]()
    if noise.is_backward:
        graph, copies = reassociated(graph)
    factors, clamps = products(graph), () if noise.is_backward else clamps_of_products(graph)
    if not rounds_results:
        chosen = factors if noise.sites is Sites.FACTORS else narrowable_products(graph)
        return Plan(graph, {}, (), {node: factors[node] for node in chosen}, clamps)

    def is_narrow(value: Value) -> bool:
        return roundoff_of(value.dtype) >= noise.roundoff

    # The errors of an fp32 accumulator are allowed for by the sum's length, and not simulated.
    is_free = noise.sites is Sites.EVERYWHERE or noise.roundoff <= ROUNDING["fp32"]
    # A chunked backward takes its gates' gradients as differences, and errs as much as a narrow state would.
    running = set() if is_free else accumulators(graph, not noise.is_backward)
    spared = {node for node in running if not (node.made[0].is_float and is_narrow(node.made[0]))}
    inside = set() if is_free else wide_side_storages(graph)
    computing = (node for node in graph.nodes if is_arithmetic(node) and node.made[0].storage not in inside)
    results = {node for node in computing if node not in spared and not adds_nothing(graph, node)}
    # An accumulator is still rounded on its way into a product.
    kept = {each.storage for node in spared for each in node.made}
    positions = {node: [at for at in both if node.args[at].storage in kept] for node, both in factors.items()}
    operands = {node: each for node, each in positions.items() if each} | {node: factors[node] for node in copies}

    # Each of several 16-bit inputs gets 1/√2 of a rounding, so that a product of two gets one.
    floats = [each for each in dict.fromkeys(graph.inputs.values()) if each.is_float and each.numel]
    sources = {x: 0.5**0.5 if is_narrow(x) and not is_free and len(floats) > 1 else 1.0 for x in floats}
    sources = {value: share for value, share in sources.items() if value.storage not in inside}
    return Plan(graph, sources, results, operands, clamps)


def stretches(seed: int) -> list[float]:
    """Returns the factors by which one run scales its rounding grids, log-uniform over a binade."""
    generator = random.Random(seed)
    return [0.5 ** generator.random() for _ in range(STRETCHES)]


class WithRoundings(InFloat64):
    """Replays a plan, rounding on grids that are scaled by `factors` in turn, or to nearest even if there are none.

    Scaled grids give other errors in each run, but the same error to equal values, as a real dtype does. Under
    `torch.vmap`, each factor is a tensor with one number for each run.
    """

    def __init__(self, plan: Plan, roundoff: float, factors: Sequence[Any] = ()) -> None:
        super().__init__(plan.graph)
        self._plan, self._dropped_bits = plan, 53 + round(math.log2(roundoff))
        self._factors: Iterator[Any] | None = cycle(factors) if factors else None
        self._batched_zero = factors[0] * 0 if factors and isinstance(factors[0], torch.Tensor) else None

    def load(self, value: Value, tensor: torch.Tensor) -> torch.Tensor:
        if not value.is_float:
            return tensor
        tensor = widened(tensor)
        if value in self._plan.graph.opaque:
            return self.of_unknown_error(tensor)  # type: ignore[no-any-return]
        if share := self._plan.sources.get(value):
            return tensor.add(self._error_of(tensor), alpha=share)
        return self._writable(value, tensor)

    def evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        plan = self._plan
        if node in plan.operands:
            args = [self.round(each) if at in plan.operands[node] else each for at, each in enumerate(args)]
        if node.name in ATTENTION and node.override:  # only a sampled attention is still one node
            return sampled_attention(node, lambda: next(self._factors) if self._factors else 1.0, args, kwargs)
        is_clamp = self._factors and node in plan.clamps
        made = self._clamped(node, args, kwargs) if is_clamp else super().evaluate(node, args, kwargs)
        if node not in plan.results:
            is_new = (
                self._batched_zero is not None and isinstance(made, torch.Tensor) and not (node.is_view or node.written)
            )
            return self._writable(node.made[0], made) if is_new else made
        if node.written:
            changes_all = is_pointwise(node) or node.name in MATRIX_PRODUCTS
            return made.copy_(self.round(made)) if changes_all and isinstance(made, torch.Tensor) else made
        if isinstance(made, torch.Tensor):
            return self.round(made)
        return [self.round(each) if isinstance(each, torch.Tensor) else each for each in made]

    def _clamped(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> torch.Tensor:
        """Evaluates a clamp, and gives an element that was only just clamped a share of its operand's error.

        Among millions of elements, a kernel's error carries some over the kink although that of no run does.
        """
        evaluate, (operand, *rest) = super().evaluate, args
        step = _NEAR_KINK * self._error_at_rms(operand)
        above, below = (evaluate(node, [each, *rest], kwargs) for each in (operand + step, operand - step))
        made: torch.Tensor = evaluate(node, args, kwargs)
        is_flat = (above == made) | (below == made)
        error = (above - below).nan_to_num(0, 0, 0) * is_flat / _NEAR_KINK
        return made.add_(error) if node.written else made + error

    def _error_at_rms(self, tensor: torch.Tensor) -> torch.Tensor:
        return self._error_of(tensor.hypot(tensor.nan_to_num(0, 0, 0).square().mean().sqrt()))

    def of_unknown_error(self, result: Any) -> Any:
        """Adds one rounding at the size of the result's RMS, since its own terms may have been that large."""
        if not (isinstance(result, torch.Tensor) and result.dtype is torch.float64 and result.numel()):
            return result
        return result + self._error_at_rms(result)

    def round(self, tensor: torch.Tensor) -> torch.Tensor:
        """Returns a rounded copy of a float64 tensor, and any other as it is."""
        if tensor.dtype is torch.complex128:
            return torch.view_as_complex(self.round(torch.view_as_real(tensor.resolve_conj())))
        if tensor.dtype is not torch.float64 or tensor.layout is not torch.strided:
            return tensor
        half, mask = 1 << (self._dropped_bits - 1), -1 << self._dropped_bits
        if not self._factors:
            words = tensor.view(torch.int64)
            return (words + (half - 1) + (words >> self._dropped_bits & 1) & mask).view(torch.float64)
        stretched: torch.Tensor = tensor * (factor := next(self._factors))
        whole_batch(stretched).view(torch.int64).add_(half).bitwise_and_(mask)  # torch 2.11 cannot vmap that view
        return stretched.div_(factor)

    def _error_of(self, tensor: torch.Tensor) -> torch.Tensor:
        return (self.round(tensor) - tensor).nan_to_num(0, 0, 0)

    def _writable(self, value: Value, tensor: torch.Tensor) -> torch.Tensor:
        """Under `torch.vmap`, gives each run its own copy of a tensor that will be written, such as a new `zeros`."""
        if self._batched_zero is None or not value.is_float or value.storage not in self._plan.graph.written:
            return tensor
        copies: torch.Tensor = self._batched_zero.new_empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        return copies.copy_(tensor)


def inexact_constants(graph: Graph, roundoff: float) -> dict[float, float]:
    """Returns each Python float in a graph that a narrow dtype cannot hold, with its nearest value in that dtype."""
    digits, found = -round(math.log2(roundoff)), {}
    inside = wide_side_storages(graph)
    for node in (x for x in graph.nodes if not any(each.storage in inside for each in x.made)):
        for each in (*node.args, *node.kwargs.values()):
            if type(each) is float and each not in found and 0 < abs(each) < 2.0**1023:
                fraction, exponent = math.frexp(each)
                found[each] = math.ldexp(round(fraction * 2**digits), exponent - digits)
    return {constant: rounded for constant, rounded in found.items() if rounded != constant}
