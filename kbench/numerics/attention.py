"""torch's fused attention operators, which have no float64 kernels on a GPU and hide their steps.

`as_textbook_attention` computes one in any dtype, a block of query rows at a time, so that the scores are never held
whole. `sampled_attention` is a far cheaper way to draw the rounding errors of a long one.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from .._compat.dispatch import named_arguments, softmax_backward
from ..graph import Node, Value

BLOCK_SCORES = {"cpu": 2**22, "cuda": 2**26}  # held at once: 32 MB and 512 MB in float64


class _Call(NamedTuple):
    """The arguments of attention, the same for every backend. Tensors are [batch, heads, tokens, channels]."""

    query: Any
    key: Any
    value: Any
    mask: Any  # is added to the scores
    scale: float
    diagonal: int | None  # row i sees the keys up to i + diagonal; None if it is not causal
    incoming: Any  # the gradient of the output, in a backward

    @classmethod
    def of(cls, node: Node, args: Any, kwargs: Any) -> "_Call":
        named = named_arguments(node.operator, tuple(args), dict(kwargs))
        query, key = named["query"], named["key"]
        aligns_last_rows = node.name.removesuffix("_backward").endswith("flash_attention")
        diagonal = (key.shape[-2] - query.shape[-2]) * aligns_last_rows if named["is_causal"] else None
        scale = 1 / math.sqrt(query.shape[-1]) if named["scale"] is None else named["scale"]
        mask, incoming = named.get("attn_mask", named.get("attn_bias")), args[0] if _is_backward(node) else None
        return cls(query, key, named["value"], mask, scale, diagonal, incoming)


def _is_backward(node: Node) -> bool:
    return node.name.endswith("_backward")


def as_textbook_attention(node: Node) -> Node:
    """Returns an attention node that works in any dtype, with its scale spelt out. One with dropout is left alone."""
    if node.named["dropout_p"] or len(node.named["query"].shape) != 4:
        return node
    kwargs = {**node.kwargs, "scale": _Call.of(node, node.args, node.kwargs).scale}
    return replace(node, kwargs=kwargs, override=partial(_backward if _is_backward(node) else _forward, node))


def _blocks(call: _Call) -> Iterator[tuple[slice, slice, torch.Tensor]]:
    """Yields the query rows of each block, the keys that they may see, and their scores."""
    (batch, heads, rows, _), keys = call.query.shape, call.key.shape[-2]
    step = max(BLOCK_SCORES[call.query.device.type] // (batch * heads * keys), 1)
    for start in range(0, rows, step):
        block = slice(start, min(start + step, rows))
        seen = slice(keys if call.diagonal is None else min(max(block.stop + call.diagonal, 1), keys))
        scores = _product(call.query[:, :, block] * call.scale, call.key[:, :, seen].mT)
        if call.mask is not None:
            scores = scores + call.mask.expand(batch, heads, rows, keys)[:, :, block, seen]
        if call.diagonal is not None:
            first = max(start + call.diagonal, 0)  # every row of the block sees the keys before this one
            edge = scores[..., first:]
            hidden = torch.ones(edge.shape[-2:], dtype=torch.bool, device=edge.device)
            edge.masked_fill_(hidden.triu(start + call.diagonal - first + 1), -torch.inf)
        yield block, seen, scores


def _grouped(tensor: torch.Tensor, groups: int) -> torch.Tensor:
    """Returns [batch, heads, rows, n] as [batch, groups, rows of all the heads in a group, n]."""
    return tensor.reshape(len(tensor), groups, -1, tensor.shape[-1])


def _product(per_query_head: torch.Tensor, per_key_head: torch.Tensor) -> torch.Tensor:
    return (_grouped(per_query_head, per_key_head.shape[1]) @ per_key_head).view(*per_query_head.shape[:-1], -1)


def _weights(call: _Call, scores: torch.Tensor) -> torch.Tensor:
    weights = scores.softmax(-1)
    may_see_nothing = call.mask is not None or (call.diagonal or 0) < 0
    return weights.masked_fill(scores.isneginf().all(-1, keepdim=True), 0) if may_see_nothing else weights


def _forward(node: Node, *args: Any, **kwargs: Any) -> list[Any]:
    call, outputs, logs = _Call.of(node, args, kwargs), [], []
    for _, seen, scores in _blocks(call):
        weights = _weights(call, scores)
        outputs.append(_product(weights, call.value[:, :, seen]))
        logs.append(scores.amax(-1) - weights.amax(-1).log())
    return _with_unused_results(node, [torch.cat(outputs, 2), _like(node.results[1], torch.cat(logs, 2))])


def _like(recorded: Value | None, log_sum_exp: torch.Tensor) -> torch.Tensor | None:
    """Returns the log-sum-exp in a backend's own shape, which may be padded, empty, or have a last dimension of 1."""
    if recorded is None or len(recorded.shape) < 3:
        return None
    return F.pad(log_sum_exp, (0, recorded.shape[2] - log_sum_exp.shape[2])).reshape(recorded.shape)


def _with_unused_results(node: Node, results: list[Any]) -> list[Any]:
    """Adds zeros for a backend's other results, such as its random seed."""
    padded = [*results, *[None] * (len(node.results) - len(results))]
    return [
        torch.zeros(value.shape, dtype=torch.float64 if value.is_float else value.dtype, device=value.device)
        if value and made is None
        else made
        for value, made in zip(node.results, padded, strict=True)
    ]


def _backward(node: Node, *args: Any, **kwargs: Any) -> list[Any]:
    call = _Call.of(node, args, kwargs)
    groups, of_query, of_key, of_value = call.key.shape[1], [], *map(torch.zeros_like, (call.key, call.value))
    of_mask = []
    for block, seen, scores in _blocks(call):
        weights, incoming = _weights(call, scores), call.incoming[:, :, block]
        del scores
        of_value[:, :, seen].add_(_grouped(weights, groups).mT @ _grouped(incoming, groups))
        of_scores = softmax_backward(_product(incoming, call.value[:, :, seen].mT), weights)
        del weights
        of_query.append(_product(of_scores, call.key[:, :, seen]) * call.scale)
        of_key[:, :, seen].add_(_grouped(of_scores, groups).mT @ _grouped(call.query[:, :, block] * call.scale, groups))
        if _has_mask_gradient(node):
            of_mask.append(F.pad(of_scores, (0, call.key.shape[2] - of_scores.shape[-1])))
    found = [torch.cat(of_query, 2), of_key, of_value]
    return _with_unused_results(node, [*found, torch.cat(of_mask, 2)] if of_mask else found)


def _has_mask_gradient(node: Node) -> bool:
    return _is_backward(node) and any(each and each.numel for each in node.results[3:])


def is_long(node: Node) -> bool:
    """Whether an attention node has more than one block of scores."""
    query, key = node.named["query"], node.named["key"]
    return bool(math.prod(query.shape[:-1]) * key.shape[-2] > BLOCK_SCORES[query.device.type])


def can_be_sampled(node: Node) -> bool:
    """Whether `sampled_attention` can stand for an attention node."""
    return not (_Call.of(node, node.args, node.kwargs).diagonal or _has_mask_gradient(node))


def sampled_attention(node: Node, stretch: Callable[[], float], args: Any, kwargs: Any) -> list[Any]:
    """Returns an attention node's results with one draw of rounding errors, but for the log-sum-exp.

    torch's own fused kernel runs on operands that were each multiplied by a factor from `stretch`. That changes every
    rounding in it, and nothing else once the results are divided again.
    """
    call, dtype = _Call.of(node, args, kwargs), node.operands[0].dtype
    given, factors = (call.query, call.key, call.value), [stretch() for _ in range(3)]
    leaves = [(x * factor).to(dtype).contiguous() for x, factor in zip(given, factors, strict=True)]
    query, key, value = (each.requires_grad_(call.incoming is not None) for each in leaves)
    with torch.enable_grad():
        output = F.scaled_dot_product_attention(
            query,
            key,
            value,
            attn_mask=None if call.mask is None else call.mask.to(dtype),
            is_causal=call.diagonal is not None,
            scale=call.scale / (factors[0] * factors[1]),
            enable_gqa=call.query.shape[1] != call.key.shape[1],
        )
    if call.incoming is None:
        return _with_unused_results(node, [output.double() / factors[2]])
    outer = stretch()
    gradients = torch.autograd.grad(output, leaves, (call.incoming * outer).to(dtype).contiguous())
    scaled = zip(gradients, factors, strict=True)
    return _with_unused_results(node, [each.double() * (factor / (outer * factors[2])) for each, factor in scaled])
