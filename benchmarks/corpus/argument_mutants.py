"""Mutants of a closed-source kernel, which change an argument on its way in or a gradient on its way out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .edits import FACTOR
from .entry import Function
from .mutants import Mutant

Change = Callable[[Tensor], Tensor]


def _without_last(x: Tensor, dim: int) -> Tensor:
    return torch.cat([x.narrow(dim, 0, x.shape[dim] - 1), torch.zeros_like(x.narrow(dim, 0, 1))], dim)


def _through_fp8(x: Tensor) -> Tensor:
    return x + (x.detach().to(torch.float8_e4m3fn).to(x.dtype) - x.detach())


CHANGES: dict[str, Change] = {
    "scaled": lambda x: x * FACTOR,
    "last token zeroed": partial(_without_last, dim=-2),
    "last channel zeroed": partial(_without_last, dim=-1),
    "tokens off by one": lambda x: x.roll(1, -2),
    "rounded to fp8": _through_fp8,
}


def argument_mutants(kernel: "partial[Any]", names: Sequence[str]) -> Iterator[Mutant]:
    """Yields the mutants of each float keyword, and of each tensor and its gradient. `names` are the tensors'."""

    def mutant(kind: str, change: str, function: Function, is_in_forward: bool = True) -> Mutant:
        return Mutant(kind, change, lambda: nullcontext(function), is_in_forward)

    for name, value in kernel.keywords.items():
        if isinstance(value, float):
            yield mutant("constant", f"{name} times {FACTOR}", partial(kernel, **{name: value * FACTOR}))
    for index, name in enumerate(names):
        for kind, change in CHANGES.items():
            yield mutant(kind, f"{name}: {kind}", partial(_call, kernel, index, change))
            in_backward = partial(_call, kernel, index, partial(_with_changed_gradient, change))
            yield mutant(kind, f"the gradient of {name}: {kind}", in_backward, is_in_forward=False)


def _call(kernel: Function, index: int, change: Change, *tensors: Tensor) -> Any:
    return kernel(*tensors[:index], change(tensors[index]), *tensors[index + 1 :])


def _with_changed_gradient(change: Change, x: Tensor) -> Tensor:
    x = x.view_as(x)
    if x.requires_grad:
        x.register_hook(change)
    return x
