"""What the reference did with one draw of a case's inputs, and whether a kernel did the same."""

import math
from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from typing import Any

import torch

from ..faults import Fault, Wrong
from ..inputs import Arguments, Inputs
from ..spec import Op
from . import elements
from .allowance import declared_tolerance
from .memory import require_room
from .outputs import RESULT, Outputs, collect
from .rounding import Rounding
from .tolerance import Tolerance
from .uniqueness import Unique, uniqueness

_BYTES_PER_ELEMENT = 128  # the float64 tensors that are alive at once


class Mismatch(Wrong):
    """Values that are not right. Why not is for a diagnosis to say."""

    def __init__(self, evidence: str, max_error: float, name: str, wrong: torch.Tensor) -> None:
        super().__init__(Fault.VALUES, evidence, max_error)
        self.name, self.wrong = name, wrong


class Answer:
    def __init__(
        self,
        op: Op,
        result: Any,
        inputs: Inputs,
        written: Collection[str],
        remake: Callable[[], Inputs],
        strict: bool,
    ) -> None:
        """`inputs` are as the reference left them, and `remake` makes them as they were."""
        self.result, self.inputs, self.written = result, inputs, written
        self.outputs = collect(result, inputs, written)
        self._op, self._remake = op, remake
        self._run = partial(_outputs_of, op.reference, written)  # no method: a cycle would hold on to gigabytes
        self._inexact = op.inexact if strict else op.impl_inexact or op.inexact

    @cached_property
    def untouched(self) -> Inputs:
        return self._remake() if self.written else self.inputs

    def judge(self, got: Outputs) -> float:
        """Returns the largest difference from the reference. Raises Mismatch."""
        return max((self._judge(name, got[name], each) for name, each in self.outputs.items()), default=0.0)

    def accepts(self, got: Outputs) -> bool:
        try:
            self.judge(got)
        except Mismatch:
            return False
        return True

    def may_reorder(self, name: str) -> bool:
        """Whether an output is a sum, which atomic additions may take in another order each time."""
        return not self.unique and self.outputs[name].is_floating_point() and self._rounding.sums(name)

    def tolerances(self, name: str) -> Iterable[Tolerance]:
        """None where the answer is unique."""
        expected = self.outputs[name]
        if not expected.is_floating_point() or not expected.numel():
            return ()
        working = self._inexact and self.untouched.apply(self._inexact.working_dtype)
        if self.unique and not working:
            return ()
        require_room(_BYTES_PER_ELEMENT * expected.numel(), expected.device)
        if self._inexact and working:
            return [declared_tolerance(expected, self._inexact, self.untouched, working, lambda x: self._run(x)[name])]
        return self._rounding.tolerances(name)

    @cached_property
    def _rounding(self) -> Rounding:
        return Rounding(self._run, self.untouched, self.outputs, self._op.precision)

    @cached_property
    def unique(self) -> Unique | None:
        """Of floats, wherever the table declares no intermediates."""
        if self._op.is_exact or self._op.precision:
            return Unique.IN_BITS if self._op.is_exact else None
        return uniqueness(self._op.reference, self.untouched)

    def _judge(self, name: str, got: torch.Tensor, expected: torch.Tensor) -> float:
        differs = elements.differing(got, expected)
        if differs is None:
            return 0.0
        wrong, max_error = differs, elements.largest_difference(got, expected)
        if got.is_floating_point() and not self.unique and elements.are_neighbours(got, expected):
            return max_error
        if got.is_floating_point() and self.unique is Unique.IN_VALUE:
            wrong = differs & (got.double() != expected.double())
            if not wrong.any():
                return max_error
        size = ""
        for tolerance in self.tolerances(name):
            errors = tolerance.errors(got).masked_fill_(~differs, 0)
            worst, typical = float(errors.max()), float(errors.square().mean().sqrt())
            if worst <= tolerance.worst and typical <= tolerance.typical:
                return max_error
            wrong = errors > (tolerance.worst if worst > tolerance.worst else tolerance.typical)
            if math.isfinite(worst):
                excess = max(worst / tolerance.worst, typical / tolerance.typical)
                size = f"; {excess:,.{int(excess < 10)}f} times the error that rounding explains"
                if excess > 1e3:  # no better estimate would change that
                    break
        where = "" if name == RESULT else f"in {name}, "
        raise Mismatch(where + elements.describe(wrong, got, expected) + size, max_error, name, wrong)


def _outputs_of(reference: Callable[..., Any], written: Collection[str], arguments: Arguments) -> Outputs:
    return collect(arguments.apply(reference), arguments, written)
