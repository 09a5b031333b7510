"""Counts the work of a call: its FLOPs, and the bytes that it must move."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from .._compat.dispatch import named_arguments
from .._compat.timing import flop_formula
from ..calls.dispatch import OperatorHook, name_of
from ..calls.inputs import Arguments
from ..calls.memory import TooLarge, require_room, skip_if_out_of_memory
from ..check.fixture import Fixture
from ..graph.dependence import PARTIAL_READS
from ..graph.operators import ATTENTION
from ..model.timer import TimedCall
from ..numerics.elements import distinct_bytes
from .ceiling import bytes_read

_MASKED_BELOW = -5e3  # a score at which a softmax gives zero; models mask with -1e4, -1e9 or -inf
_PRODUCTS_IN_A_BACKWARD = 4  # of attention: the gradients of the weights, the values, the queries and the keys


class Work(NamedTuple):
    flops: int | None  # of matrix products, convolutions and attention
    reads_in_part: bool  # it indexes or slices some tensor
    unprobed: Mapping[int, int] = {}  # the bytes that a binary search does not read, by their tensor's address


class _Product(NamedTuple):
    flops: int
    elements: tuple[int, ...]  # of its result, and then of each operand
    is_after_softmax: bool


class _Counter(OperatorHook):
    """Adds up the FLOPs of the ATen operators that run. torch's FlopCounterMode would import the whole compiler.

    Attention counts as in FlashAttention's benchmarks, however it is spelt: masked scores are free, and a backward
    computes the scores again, so it is 2.5 times a forward.
    """

    def __init__(self) -> None:
        super().__init__()
        self.reads_in_part, self._fused = False, 0.0
        self.unprobed: dict[int, int] = {}
        self._products: list[_Product] = []
        self._unmasked: dict[int, float] = {}  # the share of a softmax's scores, by their number
        self._differentiated: set[int] = set()  # the same numbers, if it is the softmax's backward that runs

    def handle(self, operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result, name = operator(*args, **kwargs), name_of(operator)
        self.reads_in_part |= name in PARTIAL_READS
        if name in ATTENTION:
            self._fused += _attention_flops(named_arguments(operator, args, kwargs), name.endswith("_backward"))
        elif name in ("searchsorted", "bucketize"):
            given = named_arguments(operator, args, kwargs)
            for keys in (given[x] for x in ("sorted_sequence", "boundaries", "sorter") if given.get(x) is not None):
                probes = result.numel() * keys.shape[-1].bit_length()
                self.unprobed[keys.data_ptr()] = max(distinct_bytes(keys) - probes * keys.itemsize, 0)
        elif name in ("_softmax", "_safe_softmax") and self._products:
            self._unmasked[result.numel()] = _share(args[0] > _MASKED_BELOW)
        elif name == "_softmax_backward_data" and self._products:
            self._unmasked[result.numel()] = _share(args[1] != 0)
            self._differentiated.add(result.numel())
        elif re.search("mm|conv|attention", name) and (formula := flop_formula(name)):
            with suppress(AssertionError, TypeError, ValueError):  # a formula does not take every call of its operator
                flops, tensors = formula(*args, **kwargs, out_val=result), (result, *args)
                elements = tuple(x.numel() for x in tensors if isinstance(x, torch.Tensor))
                self._products.append(_Product(flops, elements, bool(self._unmasked)))
        return result

    @property
    def flops(self) -> int:
        total = self._fused + sum(each.flops for each in self._products)
        for scores, share in self._unmasked.items():
            touching = [each for each in self._products if scores in each.elements]
            making = [each.flops for each in touching if each.elements[0] == scores]
            if making and any(
                x.is_after_softmax and scores in x.elements[1:] for x in touching
            ):  # unlike a classifier's
                total -= (1 - share) * sum(each.flops for each in touching)
                if scores in self._differentiated:  # one more product for every four, to compute the scores again
                    total += share * making[0] * (len(touching) // _PRODUCTS_IN_A_BACKWARD)
        return round(total)


def _attention_flops(arguments: dict[str, Any], is_backward: bool) -> float:
    """Returns 2 * scores * (d + dv) for a forward, and 2 * scores * (3 d + 2 dv) for a backward."""
    query, value = arguments["query"], arguments["value"]
    queries, keys, d, dv = query.shape[-2], value.shape[-2], query.shape[-1], value.shape[-1]
    scores = float(query.numel() // d * keys) if d else 0.0
    if arguments.get("is_causal") and scores:  # the mask starts at the top left
        scores *= queries / (2 * keys) if queries <= keys else 1 - keys / (2 * queries)
    if (mask := arguments.get("attn_mask", arguments.get("attn_bias"))) is not None:
        stored = mask[tuple(slice(None if stride else 1) for stride in mask.stride())]  # and not as it is broadcast
        scores *= _share(stored if mask.dtype is torch.bool else stored > _MASKED_BELOW)
    return 2 * scores * int(3 * d + 2 * dv if is_backward else d + dv)


def _share(mask: torch.Tensor) -> float:
    return int(mask.count_nonzero()) / mask.numel() if mask.numel() else 1.0


def count_work(control: TimedCall) -> Work:
    control.prepare()
    with _Counter() as counter:
        control.run()
    return Work(counter.flops or None, counter.reads_in_part, counter.unprobed)


def bytes_needed(fixture: Fixture, inputs: Arguments, work: Work) -> int:
    """Returns the bytes of the `inputs` that a forward must read. A backward is taken to read them all."""
    if work.reads_in_part and not fixture.case.backward:
        with suppress(TooLarge), skip_if_out_of_memory(fixture.device):
            graph = fixture.expect(0).standard.whole.terms[0].graph
            made = (each for node in graph.nodes if not node.is_view for each in node.made)
            require_room(sum(each.numel * each.dtype.itemsize for each in made), fixture.device)  # autograd keeps them
            return bytes_read(inputs, fixture.destinations, graph)
    whole = bytes_read(inputs, fixture.destinations)
    addresses = {each.data_ptr() for each in inputs.tensors().values()}
    return max(whole - sum(work.unprobed.get(each, 0) for each in addresses), 0)
