"""Kinds of ATen operators, by their names without overload or trailing underscore."""

import torch

from ..calls.dispatch import has_tag
from .nodes import Node

# They make a tensor of a given size, and read no element.
FACTORIES = {"zeros", "ones", "empty", "full", "new_zeros", "new_ones", "new_empty", "new_full"}

# They copy, select or rearrange elements or change their signs, and round none, unless to a narrower dtype.
MOVES = {
    *("_to_copy", "alias", "cat", "clone", "constant_pad_nd", "copy", "embedding", "fill", "flip", "gather", "index"),
    *("index_copy", "index_select", "masked_fill", "masked_select", "repeat", "roll", "scalar_tensor", "stack"),
    *("select_backward", "slice_backward", "select_scatter", "slice_scatter", "take", "tril", "triu", "view_copy"),
    *("where", "zero", "abs", "neg", "amax", "amin"),
}

# They move, select or compare values, and round nothing unless they cast or accumulate.
_LOSSLESS = MOVES | {
    *("_unsafe_view", "ceil", "clamp", "clamp_max", "clamp_min", "copysign", "eq", "floor", "ge", "gt", "hardtanh"),
    *("le", "lt", "max", "max_pool2d_with_indices", "maximum", "min", "minimum", "ne", "relu", "round", "sign", "sort"),
    *("topk", "trunc", "zeros", "zeros_like", "index_put", "_index_put_impl", "put", "scatter", "im2col"),
    *("pixel_shuffle", "pixel_unshuffle", "reflection_pad1d", "reflection_pad2d", "replication_pad1d"),
    *("replication_pad2d", "masked_scatter"),
}

# With the positions of the two factors among their arguments.
MATRIX_PRODUCTS = {
    **dict.fromkeys(["mm", "bmm", "mv", "dot", "convolution", "_scaled_mm"], (0, 1)),
    **dict.fromkeys(["addmm", "baddbmm", "addmv", "addbmm", "addr"], (1, 2)),
    "convolution_backward": (0, 1, 2),
}

_ATTENTION_BACKENDS = (
    "flash_attention",
    "flash_attention_for_cpu",
    "efficient_attention",
    "cudnn_attention",
)
ATTENTION = {f"_scaled_dot_product_{each}{end}" for each in _ATTENTION_BACKENDS for end in ("", "_backward")}


def is_pointwise(node: Node) -> bool:
    return has_tag(node.operator, torch.Tag.pointwise)


def reads_no_element(node: Node) -> bool:
    """Whether a node takes at most the shape, dtype and device of its operands, as `zeros_like` does."""
    return not node.operands or node.name.endswith("_like") or node.name.startswith("new_")


def is_arithmetic(node: Node) -> bool:
    """Whether a node computes floats, as opposed to making, viewing or moving them."""
    is_move = node.is_view or node.name in MOVES or has_tag(node.operator, torch.Tag.inplace_view)
    return not (reads_no_element(node) or is_move) and any(each.is_float for each in node.made)


def accumulates(node: Node) -> bool:
    """Whether a scatter combines the values that meet in an element, and does not just overwrite it."""
    return bool(node.named.get("accumulate") or node.named.get("reduce"))


def is_lossless(node: Node) -> bool:
    """Whether a node's results hold exact values of its operands, with no arithmetic and no cast between floats."""
    if node.is_view or not any(each.is_float for each in node.made):
        return True
    floats = {each.dtype for each in (*node.operands, *node.made) if each.is_float}
    is_computed = "decimals" in node.kwargs or (node.name == "abs" and node.operands[0].dtype.is_complex)
    return node.name in _LOSSLESS and len(floats) == 1 and not (is_computed or accumulates(node))
