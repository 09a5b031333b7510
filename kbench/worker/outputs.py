"""What a call gave back or wrote, as tensors by name."""

from collections.abc import Iterable
from numbers import Number
from typing import Any

import numpy as np
import torch

from ..model import nested
from .inputs import Arguments

RESULT = "the result"

Outputs = dict[str, torch.Tensor]


def returned(result: Any) -> dict[str, Any]:
    """A tuple, a named tuple and a list are alike."""
    return {f"result{place}" if place else RESULT: each for place, each in nested.named_leaves(result)}


def collect(result: Any, arguments: Arguments, written: Iterable[str]) -> Outputs:
    """The numbers and tensors that were returned, then the arguments that were written."""
    tensors = arguments.tensors()
    targets = {id(tensors[name]): name for name in written}  # a tensor that is passed twice counts once
    found = {name: each for name, each in returned(result).items() if id(each) not in targets}
    found |= {name: tensors[name] for name in targets.values()}
    numeric = {name: each for name, each in found.items() if isinstance(each, torch.Tensor | Number | np.bool_)}
    return {name: _comparable(each) for name, each in numeric.items()}


def _comparable(value: Any) -> torch.Tensor:
    tensor = value.detach() if isinstance(value, torch.Tensor) else torch.tensor(np.asarray(value).item())
    if tensor.layout is not torch.strided:
        tensor = tensor.to_dense()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def snapshot(outputs: Outputs) -> Outputs:
    return {name: each.clone() for name, each in outputs.items()}
