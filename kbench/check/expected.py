"""What the reference did with one draw of a case's inputs, and whether a kernel did the same."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch

from ..calls.inputs import Arguments, Inputs, is_inexact
from ..calls.invocation import invoke
from ..calls.memory import TooLarge, skip_if_out_of_memory
from ..calls.outputs import Outputs, as_number, collect, returned
from ..calls.torch_state import full_precision
from ..graph import Graph
from ..model.call import RESULT
from ..model.comparator import Difference
from ..model.op import Precision
from ..model.outcome import Cause, Remark
from ..model.stops import WrongResult
from ..model.workspace import Workspace
from ..numerics import Effort, Leniency, ReferenceOutputs, summarise
from ..numerics.elements import stored_bytes
from ..numerics.narrowest import passing_precisions
from .precision import by_output


class Mismatch(WrongResult):
    """Raised for an output whose values are outside their tolerance. A diagnosis may add the cause later."""

    def __init__(
        self, name: str, got: torch.Tensor, expected: torch.Tensor, difference: Difference, is_complex: bool
    ) -> None:
        assert difference.wrong is not None
        mask = as_compared = difference.wrong
        if is_complex:  # it was compared as pairs of floats
            got, expected, mask = torch.view_as_complex(got), torch.view_as_complex(expected), mask.any(-1)
        wrong = summarise(mask, got, expected, "" if name == RESULT else name)
        cause, bias = Cause.BIASED if difference.bias else Cause.WRONG_VALUES, difference.bias
        super().__init__(cause, elements=wrong, bias=bias, max_error=difference.max_error, margin=difference.margin)
        self.amend(remarks=difference.remarks)
        self.name, self.mask = name, as_compared


class Expected:
    """The reference's outputs for one draw of a case's inputs, against which a kernel's are compared."""

    def __init__(
        self,
        reference: Callable[..., Any],
        result: Any,
        inputs: Inputs,
        written: Collection[str],
        remake: Callable[[], Inputs],
        leniency: Leniency,
        device: torch.device,
        workspace: Workspace,
        earlier: list[Graph],
    ) -> None:
        """Takes `inputs` as the reference left them, and `remake`, which makes them as they were before.

        `earlier` is shared by the draws of a case, and holds the latest graph of the reference.
        """
        self.result, self.inputs, self.written, self._device = result, inputs, written, device
        self.outputs = collect(result, inputs, written)
        # Not a cached method, whose reference cycle would keep gigabytes of tensors alive.
        self._original: Callable[[], Inputs] = cache(remake) if written else lambda: inputs
        numbers = [name for name, each in returned(result).items() if isinstance(as_number(each), float | complex)]
        leniency = leniency._replace(precision=by_output(leniency.precision, inputs, self.outputs))
        run = partial(_outputs_of, reference, written)
        self.standard = ReferenceOutputs(
            run,
            partial(_for_reference, self._original),
            self.outputs,
            leniency,
            written,
            numbers,
            workspace,
            earlier,
            inputs.drawn,
        )

    @property
    def original_inputs(self) -> Inputs:
        return self._original()

    @property
    def output_bytes(self) -> int:
        """The size of the outputs. An argument that is both written and returned counts once."""
        return stored_bytes(self.outputs.values())

    def compare(self, got: Outputs, wants_margin: bool = False) -> Difference:
        """Returns the largest error and margin of all the outputs. Raises Mismatch."""
        max_error = margin = 0.0
        remarks: dict[Remark, None] = {}
        with full_precision(self._device):
            for name, difference in self.standard.compare(got, Effort(wants_margin)):
                if difference.wrong is not None:
                    given = (returned(self.result) | self.inputs.tensors())[name]
                    is_complex = torch.is_tensor(given) and given.is_complex() and got[name].stride(-1) == 1
                    raise Mismatch(name, got[name], self.standard.expected_of(name, got), difference, is_complex)
                max_error, margin = max(max_error, difference.max_error), max(margin, difference.margin)
                remarks |= dict.fromkeys(difference.remarks)
        return Difference(max_error, margin, remarks=tuple(remarks))

    def add_errors(self, mismatch: Mismatch, got: Outputs) -> None:
        """Amends a mismatch in floats with the plain figures of its error and of the reference's own."""
        if got[mismatch.name].is_floating_point():
            with suppress(TooLarge), skip_if_out_of_memory(self._device), full_precision(self._device):
                errors, of_reference = self.standard.errors(mismatch.name, got)
                mismatch.amend(errors=errors, reference_errors=of_reference)

    def add_precision(self, mismatch: Mismatch, got: Outputs) -> None:
        """Amends a mismatch that rounding to a narrower format explains with the `precision` that allows it."""
        if is_inexact(got[mismatch.name]) and mismatch.outcome.cause in (Cause.WRONG_VALUES, Cause.BIASED):
            with suppress(TooLarge), skip_if_out_of_memory(self._device), full_precision(self._device):
                if names := passing_precisions(self.standard, got, mismatch.name, bool(mismatch.outcome.bias)):
                    advice = "it passes with precision=" + " or ".join(f'"{each}"' for each in names)
                    mismatch.amend(findings=(*mismatch.outcome.findings, advice))

    def accepts(self, got: Outputs) -> bool:
        """Whether all the outputs are right. Stops at the first wrong part."""
        with full_precision(self._device):
            return self.standard.accepts(got)

    def may_vary(self, name: str, changed: Collection[str]) -> bool:
        """Whether an output may differ between two calls. `changed` names all the outputs that differed."""
        if name not in self.standard.outputs:
            return True
        # A tie that is broken in another way changes an index, and with it whatever follows from that.
        follows_ties = not all(is_inexact(self.outputs[each]) for each in changed)
        with full_precision(self._device):
            return self.standard.may_vary(name) or (follows_ties and self.standard.has_ties)

    def allow(self, precision: Precision) -> None:
        """Sets the precision that the kernel may round to in later comparisons."""
        self.standard.leniency = self.standard.leniency._replace(precision=precision)

    def leave_result_to_judge(self) -> None:
        """Drops the returned values from the comparison, which keeps only the arguments that were written."""
        given = {id(each) for each in returned(self.result).values()}
        rest = [] if self.result is None else [x for x in self.written if id(self.inputs.tensors()[x]) not in given]
        self.standard = replace(self.standard, outputs={x: self.outputs[x] for x in rest if x in self.outputs})


def _for_reference(original: Callable[[], Inputs]) -> Arguments:
    return original().for_reference()


def _outputs_of(reference: Callable[..., Any], written: Collection[str], arguments: Arguments) -> Outputs:
    return collect(invoke(reference, arguments), arguments, written)
