"""An elementwise call in Python: its output, its loop and its launches."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch

from . import outputs, plans
from .form import Form
from .loop import Loop, collapse, pieces
from .operands import Operand
from .scalars import Number
from .strides import Dims, Geometry, broadcast_strides


class Prepared(NamedTuple):
    """An elementwise call that is ready to launch: its result, inputs that are safe to read, and its loop."""

    result: torch.Tensor
    inputs: Sequence[Operand]
    loop: Loop
    is_new: bool

    def launch(self, planner: plans.Planner, factor: Number, dtype: torch.dtype, *leading: int) -> None:
        """Computes `result = a + factor * b`. The planner's sizes are `leading`, then `is_new`, then the loop's."""
        if self.result.numel():
            for operands, piece in pieces(self.loop, (self.result, *self.inputs)):
                plans.run(planner, (*operands, factor), dtype, (*leading, self.is_new, *piece.as_sizes()))


def prepare(form: Form, inputs: Sequence[Operand], out: torch.Tensor | None) -> Prepared:
    """Allocates the result, or resizes `out` and copies any input that writing it could change."""
    if out is None:
        return Prepared(form.empty(), inputs, plan_loop(form, inputs), is_new=True)
    others = [each for each in inputs if each is not out and isinstance(each, torch.Tensor)]
    for source in others:
        outputs.refuse_partial_overlap(out, source)
    if out.shape != form.shape:
        outputs.resize(out, form.shape, form.strides)
    copies = {id(source): source.clone() for source in others if outputs.may_clobber(out, source)}
    safe = [copies.get(id(source), source) for source in inputs] if copies else inputs
    return Prepared(out, safe, plan_loop(form, safe), is_new=False)


def plan_loop(form: Form, inputs: Sequence[Operand]) -> Loop:
    geometries = [(each.shape, each.stride()) if isinstance(each, torch.Tensor) else ((), ()) for each in inputs]
    return _loop(form.shape, form.strides, *geometries)


@lru_cache(maxsize=4096)
def _loop(shape: Dims, strides: Dims, *inputs: tuple[Dims, Dims]) -> Loop:
    return collapse(shape, [strides, *(broadcast_strides(Geometry(*each), shape) for each in inputs)])
