"""The launch plan of an elementwise call: its output and its loop."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

from . import outputs
from .form import Form
from .loop import Loop, collapse
from .operands import Operand
from .strides import Dims, Geometry, broadcast_strides


class Plan(NamedTuple):
    result: torch.Tensor
    inputs: Sequence[Operand]
    loop: Loop


def plan_launch(form: Form, inputs: Sequence[Operand], out: torch.Tensor | None) -> Plan:
    """Allocates the result, or resizes `out` and copies any input that writing it could change."""
    if out is None:
        return Plan(form.empty(), inputs, plan_loop(form, inputs))
    others = [each for each in inputs if each is not out and isinstance(each, torch.Tensor)]
    for source in others:
        outputs.refuse_partial_overlap(out, source)
    if out.shape != form.shape:
        outputs.resize(out, form.shape, form.strides)
    copies = {id(source): source.clone() for source in others if outputs.may_clobber(out, source)}
    safe = [copies.get(id(source), source) for source in inputs] if copies else inputs
    return Plan(out, safe, plan_loop(form, safe))


def plan_loop(form: Form, inputs: Sequence[Operand]) -> Loop:
    geometries = [(each.shape, each.stride()) if isinstance(each, torch.Tensor) else ((), ()) for each in inputs]
    return _loop(form.shape, form.strides, *geometries)


@lru_cache(maxsize=4096)
def _loop(shape: Dims, strides: Dims, *inputs: tuple[Dims, Dims]) -> Loop:
    return collapse(shape, [strides, *(broadcast_strides(Geometry(*each), shape) for each in inputs)])
