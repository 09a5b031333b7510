"""Why a kernel's values are wrong: call it again with one thing changed at a time, and see what the result follows."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import torch

from ..faults import Fault, Wrong
from ..inputs import Inputs, fill, place
from . import elements
from .allocations import POISONS
from .answer import Answer, Mismatch
from .guarded_call import Bench, Conditions
from .outputs import Outputs, collect, snapshot

if TYPE_CHECKING:
    from .trial import Trial

_UNUSED_DRAWS = 8  # from here on, no call has seen the values
_REPEATS = 2
_BEYOND_ROUNDING = 1 / 16  # of the error: a smaller change does not explain it


def diagnose(
    trial: "Trial", mismatch: Mismatch, got: Outputs, answer: Answer, conditions: Conditions, when: str
) -> Wrong:
    fault, evidence = mismatch.fault, mismatch.evidence
    with suppress(Exception):  # a kernel that breaks down altogether is still wrong as it was found
        if found := _Experiments(trial, mismatch, snapshot(got), answer, conditions).explain():
            fault, evidence = found
    return Wrong(fault, f"{when}, {evidence}" if when else evidence, mismatch.max_error)


Finding = tuple[Fault, str] | None


class _Experiments:
    def __init__(self, trial: "Trial", mismatch: Mismatch, got: Outputs, answer: Answer, seen: Conditions) -> None:
        self._trial, self._mismatch, self._got, self._answer, self._seen = trial, mismatch, got, answer, seen
        self._name, self._values = mismatch.name, answer.untouched
        self._calm = seen._replace(hurried=False, poison=seen.poison or POISONS[0])
        self._again = self._call(self._values, self._calm)

    def explain(self) -> Finding:
        tests: list[Callable[[], Finding]] = [
            self._unrepeatable,
            self._worn_out,
            self._poison,
            self._surroundings,
            self._stale,
        ]
        return next(filter(None, (test() for test in tests)), None)

    def _unrepeatable(self) -> Finding:
        repeats = [self._again, *(self._call(self._values, self._calm) for _ in range(_REPEATS - 1))]
        right = [not elements.identical(each, self._got) and self._answer.accepts(each) for each in repeats]
        if all(right):
            self._trial.bench.inputs.refill(self._other_values())
            if self._seen.hurried and not self._answer.accepts(self._call(self._values, self._seen, at_return=True)):
                if self._trial.device.type == "cuda":
                    return self._with(
                        Fault.SIDE_STREAM, "it is right only on an idle device: launch on torch's current stream"
                    )
                return self._with(Fault.UNFINISHED, "it is right a moment later")
            if self._seen.poison is None and not self._answer.accepts(self._call(self._values, self._seen)):
                return None  # wrong only as it is really called; nothing more can be learnt under the guards
        if any(right):
            return self._with(Fault.UNSTEADY, "the same call was right when repeated")
        if any(map(self._changed, repeats)):
            return self._with(Fault.UNSTEADY, "the same call then gave other values")
        return None

    def _worn_out(self) -> Finding:
        if not self._trial.was_right:
            return None
        first = self._trial.answer(0)
        if first.accepts(self._call(first.untouched, Conditions())):
            return None
        return self._with(Fault.LATER_CALLS, "the first call, which was right, is now wrong too")

    def _poison(self) -> Finding:
        wrong, name = self._mismatch.wrong, self._name
        if name in self._trial.written:
            before = self._values.tensors()[name]
            if before.shape == wrong.shape and self._holds(self._again[name], elements.bits(before)):
                return Fault.UNWRITTEN, f"{elements.count(wrong)} of {name} kept the old value; {elements.first(wrong)}"
            if before.shape == wrong.shape and self._holds(self._answer.outputs[name], elements.bits(before)):
                return self._with(Fault.STRAY_WRITE, "the reference leaves those elements alone")
        byte = next(each for each in POISONS if each != self._calm.poison)
        other = self._call(self._values, self._calm._replace(poison=byte))
        if not self._changed(other):
            return None
        if self._holds(other[name], elements.poison_word(other[name], byte)):
            return Fault.UNWRITTEN, f"{elements.count(wrong)} of {name} got no value; {elements.first(wrong)}"
        return self._with(Fault.UNINITIALISED, "the values follow what torch.empty's memory held")

    def _surroundings(self) -> Finding:
        padded = self._other_values()
        for spec, buffer in padded.buffers.items():
            fill(spec, buffer, place(spec, self._values.buffers[spec]))
        others = (self._calm._replace(surroundings=self._calm.surroundings + step) for step in (1, 2))
        if any(self._changed(self._call(self._values, each)) for each in others):
            return self._with(Fault.STRAY_READ, "the values follow what lies before or after an input")
        has_padding = any(buffer.numel() > place(spec, buffer).numel() for spec, buffer in padded.buffers.items())
        if has_padding and self._changed(self._call(padded, self._calm)):
            return self._with(Fault.STRAY_READ, "the values follow the gaps between an input's elements")
        return None

    def _stale(self) -> Finding:
        trial, before = self._trial, self._again[self._name]
        moved = Bench(self._values, trial.device, True, trial.case.elements)
        if self._answer.accepts(self._call(None, self._calm, moved)):
            return self._with(Fault.STALE, "the same values are right at another address")
        # A constant is a wrong answer, not a remembered one; nor are NaNs.
        is_constant = before.numel() > 1 and elements.is_constant(before)
        if not is_constant and (before.numel() > 1 or (trial.was_right and before.is_floating_point())):
            other = trial.answer(_UNUSED_DRAWS)
            if other.accepts(self._answer.outputs):
                other = trial.answer(0)
            unmoved = elements.identical(self._call(other.untouched, self._calm), self._again)
            if unmoved and not other.accepts(self._answer.outputs):
                return self._with(Fault.STALE, "new values give the very same result")
        return None

    def _other_values(self) -> Inputs:
        return self._trial.values(_UNUSED_DRAWS)

    def _call(
        self, values: Inputs | None, conditions: Conditions, bench: Bench | None = None, at_return: bool = False
    ) -> Outputs:
        observed = self._trial.observe(values, conditions, bench)
        if at_return and observed.at_return:
            return observed.at_return
        return snapshot(collect(observed.result, (bench or self._trial.bench).inputs, self._trial.written))

    def _changed(self, outputs: Outputs) -> bool:
        """Whether the wrong output is another than before, by more than a reordered sum would make it."""
        new, old = outputs[self._name], self._again[self._name]
        if elements.differing(new, old) is None:
            return False
        if not new.is_floating_point() or not torch.equal(_classes(new), _classes(old)):
            return True
        return elements.largest_difference(new, old) > _BEYOND_ROUNDING * (self._mismatch.max_error or 0)

    def _holds(self, output: torch.Tensor, word: torch.Tensor | int) -> bool:
        return bool((elements.bits(output) == word)[self._mismatch.wrong].all())

    def _with(self, fault: Fault, finding: str) -> Finding:
        return fault, f"{self._mismatch.evidence}; {finding}"


def _classes(tensor: torch.Tensor) -> torch.Tensor:
    """Tells finite values, each infinity and NaN apart."""
    wide = tensor.double()
    return wide.masked_fill(wide.isfinite(), 0).nan_to_num(1, 2, 3)
