"""For each operator, the dimensions along which its operands and results can be cut into blocks together.

A rule returns one `Link` for each such dimension. `mm` of [m, k] and [k, n] has three: the rows of the left operand and
of the result, the columns of the right operand and of the result, and the k of both operands, over which it sums.
A dimension that is in no link cannot be cut, and so an operator without a rule cannot be cut at all.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch

from .nodes import Node, Value, values_in
from .operators import ATTENTION, FACTORIES, is_pointwise

Dim = tuple[Value, int]


class Link(NamedTuple):
    """Dimensions that are cut together, each at the same fractions of its size."""

    dims: list[Dim]
    is_summed: bool = False  # a result that has none of them is the sum of the blocks' results


Rule = Callable[[Node], Iterator[Link]]
_RULES: dict[str, Rule] = {}


def links(node: Node) -> list[Link]:
    """Returns the ways in which a node can be cut. Dimensions of size 1 are left out."""
    rule = _RULES.get(node.name) or (_broadcast if is_pointwise(node) else None)
    found = rule(node) if rule and not node.override else ()
    return [Link([(x, dim) for x, dim in each.dims if x.shape[dim] > 1], each.is_summed) for each in found]


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return register


def _from_end(values: Sequence[Value], back: int) -> list[Dim]:
    return [(each, len(each.shape) - back) for each in values if len(each.shape) >= back]


def _at(values: Sequence[Value], dim: int) -> list[Dim]:
    return [(each, dim) for each in values if len(each.shape) > dim]


def _chosen(node: Node, rank: int) -> set[int]:
    """Returns the dimensions that a node's `dim` or `dims` argument names, or all of them if it names none."""
    named = node.named
    dims = named.get("dim", named.get("dims"))
    return {each % max(rank, 1) for each in ([dims] if isinstance(dims, int) else dims or range(rank))}


@_rule("expand", "alias", "detach", "_to_copy", "copy", "fill", "zero", "masked_fill", "clone", "lift_fresh")
@_rule("empty_like", "zeros_like", "ones_like", "full_like", "gelu_backward", "hardswish", "hardswish_backward")
@_rule("elu_backward", "softplus_backward", "mish_backward", "leaky_relu_backward", "hardtanh_backward")
def _broadcast(node: Node) -> Iterator[Link]:
    for back in range(1, len(node.made[0].shape) + 1 if node.made else 0):
        yield Link(_from_end([*node.operands, *node.made], back))


@_rule(*FACTORIES)
def _factory(node: Node) -> Iterator[Link]:
    yield from (Link([(each, dim)]) for each in node.made for dim in range(len(each.shape)))
    # `x.new_zeros` reads no element of x, so any block of it will do.
    yield from (Link([(each, dim)]) for each in node.operands for dim in range(len(each.shape)))


@_rule("tril", "triu")
def _batched_matrices(node: Node) -> Iterator[Link]:
    yield from list(_broadcast(node))[2:]


@_rule("view", "_unsafe_view", "squeeze", "unsqueeze", "view_as_real", "view_as_complex")
def _reshape(node: Node) -> Iterator[Link]:
    """Links the dimensions whose preceding sizes have the same product, such as 32 heads and 8 groups of 4."""
    source, result = node.operands[0], node.made[0]
    starts = {math.prod(result.shape[:dim]): dim for dim, size in enumerate(result.shape) if size > 1}
    for dim, size in enumerate(source.shape):
        if size > 1 and (before := math.prod(source.shape[:dim])) in starts:
            yield Link([(source, dim), (result, starts[before])])


@_rule("t", "transpose", "permute")
def _permute(node: Node) -> Iterator[Link]:
    order = list(range(len(node.operands[0].shape)))
    if node.name == "permute":
        order = [order[each] for each in node.args[1]]
    elif len(order) > 1:
        one, other = node.args[1:] or (0, 1)
        order[one], order[other] = order[other], order[one]
    yield from (Link([(node.operands[0], old), (node.made[0], new)]) for new, old in enumerate(order))


@_rule("slice", "slice_backward", "split", "split_with_sizes", "cat", "flip", "roll", "cumsum", "cumprod", "glu")
@_rule("_softmax", "_safe_softmax", "_log_softmax", "_softmax_backward_data", "_log_softmax_backward_data")
@_rule("logcumsumexp", "sort", "topk", "gather", "scatter", "scatter_add", "select", "select_backward", "unbind")
@_rule("stack", "amax", "amin", "max", "min", "argmax", "argmin", "logsumexp", "linalg_vector_norm", "prod")
@_rule("var", "std", "var_mean", "std_mean", "any", "all", "sum", "mean")
def _along_dims(node: Node) -> Iterator[Link]:
    """Links every dimension but those that the operator works along, which some of its tensors may lack."""
    tensors = [*node.operands, *node.made]
    rank = max(len(each.shape) for each in tensors)
    chosen = _chosen(node, rank)
    for dim in range(rank):
        if dim not in chosen:
            without = dim - sum(each < dim for each in chosen)
            dims = [(x, dim if len(x.shape) == rank else without) for x in tensors if len(x.shape) > without]
            if len({x.shape[at] for x, at in dims}) == 1:  # `gather` may read only a corner
                yield Link(dims)
        elif node.name in ("sum", "mean") and node.made[0].is_float:
            yield Link([(node.operands[0], dim)], is_summed=True)


@_rule("mm", "bmm", "addmm", "baddbmm")
def _matrix_product(node: Node) -> Iterator[Link]:
    *added, left, right = values_in(node.args)
    yield Link(_from_end([*added, right, *node.made], 1))
    yield Link(_from_end([*added, left, *node.made], 2))
    yield Link(_from_end([*added, left, right, *node.made], 3))
    if not added:
        yield Link([*_from_end([left], 1), *_from_end([right], 2)], is_summed=True)


@_rule(*ATTENTION)
def _attention(node: Node) -> Iterator[Link]:
    """Links the batch and the heads. Keys and values may have fewer heads than queries."""
    tensors = [each for each in (*node.operands, *node.made) if each.is_float and len(each.shape) > 2]
    if len(node.named["query"].shape) == 4:
        yield Link(_at(tensors, 0))
        if node.named["key"].shape[1] > 1:  # or the gradient of that one head would be a sum
            yield Link(_at(tensors, 1))


@_rule("native_layer_norm", "native_layer_norm_backward", "_fused_rms_norm", "_fused_rms_norm_backward")
def _normalisation(node: Node) -> Iterator[Link]:
    rank, normalised = len(node.named["input"].shape), len(node.named["normalized_shape"])
    rows = [each for each in (*node.operands, *node.made) if len(each.shape) == rank]
    yield from (Link(_at(rows, dim), is_summed=True) for dim in range(rank - normalised))


@_rule("convolution", "convolution_backward")
def _convolution(node: Node) -> Iterator[Link]:
    named = node.named
    yield Link(_at(values_in([named.get("grad_output"), named["input"], node.results[0]]), 0), is_summed=True)


@_rule("max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d")
@_rule("max_pool2d_with_indices_backward", "avg_pool2d_backward", "upsample_nearest2d", "upsample_bilinear2d")
def _per_sample(node: Node) -> Iterator[Link]:
    yield Link(_at([*node.operands, *node.made], 0))


@_rule("constant_pad_nd")
def _padding(node: Node) -> Iterator[Link]:
    yield from list(_broadcast(node))[len(node.args[1]) // 2 :]


@_rule("embedding", "index_select", "index")
def _lookup(node: Node) -> Iterator[Link]:
    """Links the indices of a lookup of whole rows with its result."""
    table, indices, *more = node.operands
    is_of_rows = node.args[1][0] is indices if node.name == "index" else node.named.get("dim", 0) == 0
    if is_of_rows and not more and indices.dtype in (torch.int32, torch.int64):
        yield from (Link(_at([indices, *node.made], dim)) for dim in range(len(indices.shape)))
        yield from (Link(_from_end([table, *node.made], back)) for back in range(1, len(table.shape)))


@_rule(
    "mse_loss", "smooth_l1_loss", "huber_loss", "mse_loss_backward", "smooth_l1_loss_backward", "huber_loss_backward"
)
def _elementwise_loss(node: Node) -> Iterator[Link]:
    tensors = [*node.operands, *node.made]
    for back in range(1, len(node.named["self"].shape) + 1):
        yield Link(_from_end(tensors, back), is_summed=True)


@_rule("nll_loss_forward", "nll_loss_backward")
def _negative_log_likelihood(node: Node) -> Iterator[Link]:
    named = node.named
    if len(named["self"].shape) == 2:
        rows = values_in([named.get("grad_output"), named["self"], named["target"], node.results[0]])
        yield Link(_at(rows, 0), is_summed=True)
