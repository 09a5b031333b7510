"""What the reference did with one draw of a case's inputs, and whether a kernel did the same."""

from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial
from typing import Any

import torch

from ...model.comparator import Comparator, Difference
from ...model.op import Op
from ...model.outcome import Cause
from ...model.stops import WrongResult
from ..inputs import Arguments, Inputs
from ..memory import require_room
from ..numerics import elements
from ..numerics.allowance import Allowance
from ..numerics.comparators import AllowanceComparator, ExactComparator, LastBitComparator
from ..numerics.declared import declared_allowance
from ..numerics.derived import RoundingModel
from ..numerics.uniqueness import Unique, uniqueness
from ..outputs import RESULT, Outputs, as_number, collect, returned
from ..torch_state import full_precision

_BYTES_PER_ELEMENT = 128  # of the float64 tensors that are alive at once


class Mismatch(WrongResult):
    """Values that are not right. Why not is for a diagnosis to say."""

    def __init__(self, name: str, got: torch.Tensor, expected: torch.Tensor, difference: Difference) -> None:
        assert difference.wrong is not None
        wrong = elements.summarise(difference.wrong, got, expected, "" if name == RESULT else name)
        cause, bias = Cause.BIASED if difference.bias else Cause.WRONG_VALUES, difference.bias
        super().__init__(cause, elements=wrong, bias=bias, max_error=difference.max_error, margin=difference.margin)
        self.name, self.mask = name, difference.wrong


class Expected:
    def __init__(
        self,
        op: Op,
        result: Any,
        inputs: Inputs,
        written: Collection[str],
        remake: Callable[[], Inputs],
        strict: bool,
        precision: str | None,
        device: torch.device,
    ) -> None:
        """`inputs` are as the reference left them, and `remake` makes them as they were."""
        self.result, self.inputs, self.written = result, inputs, written
        self.outputs = collect(result, inputs, written)
        self._op, self._remake, self._precision, self._device = op, remake, precision, device
        self._run = partial(_outputs_of, op.reference, written)  # no method: a cycle would hold on to gigabytes
        self._inexact = op.inexact if strict else op.impl_inexact or op.inexact

    @cached_property
    def original_inputs(self) -> Inputs:
        return self._remake() if self.written else self.inputs

    def compare(self, got: Outputs, wants_margin: bool = False) -> Difference:
        """Returns the largest error and margin of all the outputs. Raises Mismatch."""
        max_error = margin = 0.0
        for name, expected in self.outputs.items():
            if elements.same_bits(got[name], expected):  # choosing a comparator would run the reference again
                continue
            with full_precision(self._device):
                difference = self._comparator(name, wants_margin).compare(got[name])
            if difference.wrong is not None:
                raise Mismatch(name, got[name], expected, difference)
            max_error, margin = max(max_error, difference.max_error), max(margin, difference.margin)
        return Difference(max_error, margin)

    def accepts(self, got: Outputs) -> bool:
        try:
            self.compare(got)
        except Mismatch:
            return False
        return True

    def may_vary(self, name: str) -> bool:
        with full_precision(self._device):
            return self._comparator(name).may_vary()

    def allow(self, precision: str | None) -> None:
        self._precision = precision
        vars(self).pop("_rounding", None)

    def _comparator(self, name: str, wants_margin: bool = False) -> Comparator:
        expected = self.outputs[name]
        if not expected.is_floating_point() or (self.unique and not self._working_dtype):
            return ExactComparator(expected, expected.is_floating_point() and self.unique is Unique.IN_VALUE)
        if self.unique:
            return AllowanceComparator(expected, partial(self.allowances, name), is_sum=lambda: False)
        within = AllowanceComparator(expected, partial(self.allowances, name), partial(self._rounding.is_sum, name))
        return LastBitComparator(expected, within, wants_margin)

    def allowances(self, name: str) -> Iterable[Allowance]:
        """None where the answer is unique."""
        expected = self.outputs[name]
        if not expected.is_floating_point() or not expected.numel() or (self.unique and not self._working_dtype):
            return ()
        require_room(_BYTES_PER_ELEMENT * expected.numel(), expected.device)
        if self._inexact and (working := self._working_dtype):
            return [
                declared_allowance(expected, self._inexact, self.original_inputs, working, lambda x: self._run(x)[name])
            ]
        return self._rounding.allowances(name)

    @cached_property
    def unique(self) -> Unique | None:
        """Of floats, wherever the table declares no intermediates."""
        if self._op.is_exact or self._op.precision:
            return Unique.IN_BITS if self._op.is_exact else None
        return uniqueness(self._op.reference, self.original_inputs)

    @cached_property
    def _working_dtype(self) -> torch.dtype | None:
        """That the table's declared intermediates may be rounded to in this call."""
        return self.original_inputs.apply(self._inexact.working_dtype) if self._inexact else None

    @cached_property
    def _rounding(self) -> RoundingModel:
        numbers = [name for name, each in returned(self.result).items() if isinstance(as_number(each), float | complex)]
        return RoundingModel(self._run, self.original_inputs, self.outputs, self._precision, numbers)


def _outputs_of(reference: Callable[..., Any], written: Collection[str], arguments: Arguments) -> Outputs:
    return collect(arguments.apply(reference), arguments, written)
