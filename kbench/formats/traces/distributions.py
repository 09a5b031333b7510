"""Chooses the distribution of a workload's random input. SOL-ExecBench goes by the input's name and description."""

import math
import re
from collections.abc import Callable
from typing import Any

import torch

from ...model import dtypes
from ...model.call import Tensor
from ...model.layouts import Shape
from ...model.values import Between, Mask
from .definitions import Operand

# These limits, and the names and ranges below, are those of the two harnesses' own input generators.
_MAX_ABS_INTEGER = 1024
_MAX_ABS_FP8 = 2

_NORM_PATTERN = r".*norm\d*"
_MASK_NAMES = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_BINARY_DESCRIPTIONS = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")
_DECAY_RANGES = {"A": Between(-1, -0.001), "A_log": Between(-5, -1), "g": Between(-5, 0)}


def random_input(name: str, operand: Operand, shape: Shape, op_type: str, by_name: bool) -> Tensor:
    """Describes a random tensor as both harnesses draw it, or as SOL-ExecBench does if `by_name`."""
    options: dict[str, Any] = {}
    if operand.dtype in dtypes.FP8:
        options = _arranged_by(lambda x: x.clamp(-_MAX_ABS_FP8, _MAX_ABS_FP8))
    elif operand.dtype in dtypes.MICROSCALING:
        if by_name and shape and operand.dtype == dtypes.FP4:  # it draws the declared shape, and then packs that
            shape = (*shape[:-1], -(-shape[-1] // 2))
    elif (op_type, name) == ("sampling", "probs"):
        options = _arranged_by(_softmax)
    elif dtypes.has_fractions(operand.dtype):
        options = _options_by_name(name, operand.description.lower(), shape) if by_name else {}
    elif operand.dtype != "bool":
        held = dtypes.integers(operand.dtype)
        options = {"values": Between(max(held.start, -_MAX_ABS_INTEGER), min(held.stop, _MAX_ABS_INTEGER))}
    return Tensor(shape, operand.dtype, **options)


def _options_by_name(name: str, description: str, shape: Shape) -> dict[str, Any]:
    """Returns the keywords of `Tensor` that SOL-ExecBench's rules give an input, or none for the standard normal."""

    def says(*words: str) -> bool:
        return all(each in description for each in words)

    is_square = len(shape) >= 2 and shape[-1] == shape[-2]
    # SOL-ExecBench has exactly 1 and 0 for these two, which would pass a kernel that ignores them.
    if re.fullmatch(rf"{_NORM_PATTERN}_weight", name):
        return {"values": Between(0.5, 1.5)}
    if re.fullmatch(rf"{_NORM_PATTERN}_bias", name):
        return {"values": Between(-0.5, 0.5)}
    if is_square and (name in ("attention_mask", "causal_mask") or says("attention mask", "causal")):
        return {"arrange": lambda x: torch.full_like(x, torch.finfo(x.dtype).min).triu(1)}
    if name in _MASK_NAMES or (name.endswith("_mask") and any(map(says, _BINARY_DESCRIPTIONS))):
        return {"values": Mask(0.5)}
    if re.fullmatch(r"(cos|sin)(_cached)?|rope_(cos|sin)", name):
        return _arranged_by(lambda x: (torch.cos if "cos" in name else torch.sin)(x.clamp(-math.pi, math.pi)))
    if re.fullmatch(r"(.*_)?(r?std|var)\d*|variance\d*|.*_variance", name):
        return _arranged_by(lambda x: x.abs() + 0.1)
    if name == "A_cumsum":
        return {"values": Between(-0.1, 0), **_arranged_by(lambda x: x.cumsum(-1))}
    if name in _DECAY_RANGES:
        return {"values": _DECAY_RANGES[name]}
    if name in ("attn_weights", "attention_weights", "routing_weights") or says("softmax", "output"):
        return _arranged_by(_softmax)
    if len(shape) >= 2 and re.fullmatch(r"(weight|.*_(weights?|projs?|weight_matrix))\d*", name):
        return {"scale": max(shape[-1], 1) ** -0.5}  # by the fan-in
    return {}


def _arranged_by(function: Callable[[torch.Tensor], torch.Tensor]) -> dict[str, Any]:
    """Returns the keyword of `Tensor` that applies a function to the drawn values, in at least fp32."""
    return {"arrange": lambda drawn: function(drawn if drawn.itemsize >= 4 else drawn.float())}


def _softmax(logits: torch.Tensor) -> torch.Tensor:
    return logits.softmax(-1)
