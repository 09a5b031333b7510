"""Finds out why a kernel's values are wrong, by calling it again with one thing changed at a time."""

from contextlib import suppress
from typing import Literal, NamedTuple

import torch

from ..calls.fp4 import unpacked
from ..calls.inputs import Inputs, fill, place
from ..calls.outputs import Gradients, Outputs, as_stored, collect, snapshot
from ..model.outcome import Cause
from ..numerics import elements
from .expected import Expected, Mismatch
from .fixture import Fixture
from .guarded_call import Conditions, GuardedInputs
from .memory import POISONS

_UNUSED_DRAW = 8  # no call has seen its values
_REPEATS = 2  # of the failing call; one would not tell a flaky kernel from one that needs an idle stream
_MIN_TELLING_CHANGE = 1 / 16  # of the error: a smaller change does not explain it


class _Finding(NamedTuple):
    cause: Cause
    observation: str = ""
    state: Literal["wrong", "poisoned", "unchanged"] = "wrong"  # of the wrong elements


def diagnose(
    fixture: Fixture, mismatch: Mismatch, got: Outputs, expected: Expected, conditions: Conditions, was_right: bool
) -> None:
    """Amends `mismatch` with its cause, if one is found."""
    wrong = mismatch.outcome.elements
    assert wrong
    if isinstance(expected.result, Gradients) and elements.is_zero(got[mismatch.name]):
        return mismatch.amend(findings=("it is zero throughout",))
    with suppress(Exception):  # a kernel that breaks down altogether is still wrong as it was found
        if found := _Experiments(fixture, mismatch, got, expected, conditions, was_right).explain():
            findings = (found.observation,) if found.observation else ()
            mismatch.amend(cause=found.cause, findings=findings, elements=wrong._replace(state=found.state))


class _Experiments:
    """The calls that diagnose one wrong output. Each method returns a finding, or None if its cause is ruled out."""

    def __init__(
        self, fixture: Fixture, mismatch: Mismatch, got: Outputs, expected: Expected, seen: Conditions, was_right: bool
    ) -> None:
        self._fixture, self._mismatch, self._got, self._expected = fixture, mismatch, got, expected
        self._name, self._values, self._was_right = mismatch.name, expected.original_inputs, was_right
        self._seen, self._idle = seen, seen._replace(busy_stream=False, poison=seen.poison or POISONS[0])
        self._again = self._call(self._values, self._idle)

    def explain(self) -> _Finding | None:
        return self._unrepeatable() or self._worn_out() or self._poison() or self._surroundings() or self._stale()

    def _unrepeatable(self) -> _Finding | None:
        """Repeats the call on an idle device, which reveals a race, a side stream or an early return."""
        accepts = self._expected.accepts
        repeats = [self._again, *(self._call(self._values, self._idle) for _ in range(_REPEATS - 1))]
        right = [not elements.identical(each, self._got) and accepts(each) for each in repeats]
        if all(right):
            self._fixture.guarded.inputs.refill(self._fixture.values(_UNUSED_DRAW))
            if self._seen.busy_stream and not self._is_right_at_return():
                if self._fixture.device.type == "cuda":
                    advice = "it is right only on an idle device: launch on torch's current stream"
                    return _Finding(Cause.SIDE_STREAM, advice)
                return _Finding(Cause.EARLY_RETURN, "it is right a moment later")
            if self._seen.poison is None and not accepts(self._call(self._values, self._seen)):
                return None  # wrong only as it is really called; nothing more can be learnt under the guards
        if any(right):
            return _Finding(Cause.NONDETERMINISTIC, "the same call was right when repeated")
        if any(map(self._changed, repeats)):
            return _Finding(Cause.NONDETERMINISTIC, "the same call then gave other values")
        return None

    def _worn_out(self) -> _Finding | None:
        """Repeats the case's first call, which reveals a kernel that has stopped working."""
        if not self._was_right:
            return None
        first = self._fixture.expect(0)
        if first.accepts(self._call(first.original_inputs, Conditions())):
            return None
        return _Finding(Cause.WRONG_LATER, "the first call, which was right, is now wrong too")

    def _poison(self) -> _Finding | None:
        """Changes the poison, which reveals an output that is never written or a read of uninitialised memory."""
        name = self._name
        if (
            name in self._fixture.written
            and (before := unpacked(self._values.tensors()[name])).shape == self._mismatch.mask.shape
        ):
            if self._holds(self._again[name], elements.bits(before)):
                return _Finding(Cause.UNWRITTEN_OUTPUT, state="unchanged")
            if self._holds(self._expected.outputs[name], elements.bits(before)):
                return _Finding(Cause.STRAY_WRITE, "the reference leaves those elements alone")
        byte = next(each for each in POISONS if each != self._idle.poison)
        other = self._call(self._values, self._idle._replace(poison=byte))
        if not self._changed(other):
            return None
        if self._holds(other[name], self._poison_as_compared(byte)):
            return _Finding(Cause.UNWRITTEN_OUTPUT, state="poisoned")
        return _Finding(Cause.UNINITIALISED_READ, "the values follow what torch.empty's memory held")

    def _poison_as_compared(self, byte: int) -> torch.Tensor:
        """Returns the bits that the wrong output would be compared by if it held nothing but poison."""
        stored = as_stored(self._expected.result, self._expected.inputs, self._fixture.written)[self._name]
        element = stored.new_empty(())
        elements.poison(element, byte)
        word = elements.bits(unpacked(element))
        return word.repeat(stored.shape[-1:] or 1) if word.dim() else word  # a byte of fp4 is a pair of values

    def _surroundings(self) -> _Finding | None:
        """Changes the guard bands and the padding, which reveals an out-of-bounds read."""
        padded = self._fixture.values(_UNUSED_DRAW)
        for spec, buffer in padded.buffers.items():
            fill(spec, buffer, place(spec, self._values.buffers[spec]))
        others = (self._idle._replace(surroundings=self._idle.surroundings + step) for step in (1, 2))
        if any(self._changed(self._call(self._values, each)) for each in others):
            return _Finding(Cause.STRAY_READ, "the values follow what lies before or after an input")
        has_padding = any(buffer.numel() > place(spec, buffer).numel() for spec, buffer in padded.buffers.items())
        if has_padding and self._changed(self._call(padded, self._idle)):
            return _Finding(Cause.STRAY_READ, "the values follow the gaps between an input's elements")
        return None

    def _stale(self) -> _Finding | None:
        """Changes the inputs' addresses and then their values, which reveals a cached result."""
        fixture, before = self._fixture, self._again[self._name]
        moved = GuardedInputs(self._values, fixture.device, True, fixture.case.elements)
        if self._expected.accepts(self._call(None, self._idle, moved)):
            return _Finding(Cause.STALE_RESULT, "the same values are right at another address")
        # A constant is a wrong answer, not a remembered one; nor are NaNs.
        is_constant = before.numel() > 1 and elements.is_constant(before)
        if not is_constant and (before.numel() > 1 or (self._was_right and before.is_floating_point())):
            other = fixture.expect(_UNUSED_DRAW)
            if other.accepts(self._expected.outputs):
                other = fixture.expect(0)
            unmoved = elements.identical(self._call(other.original_inputs, self._idle), self._again)
            if unmoved and not other.accepts(self._expected.outputs):
                return _Finding(Cause.STALE_RESULT, "new values give the very same result")
        return None

    def _is_right_at_return(self) -> bool:
        observed = self._fixture.observe(self._values, self._seen)
        outputs = collect(observed.result, self._fixture.guarded.inputs, self._fixture.written)
        return not observed.changed_later and self._expected.accepts(outputs)

    def _call(self, values: Inputs | None, conditions: Conditions, moved: GuardedInputs | None = None) -> Outputs:
        observed = self._fixture.observe(values, conditions, moved)
        return snapshot(collect(observed.result, (moved or self._fixture.guarded).inputs, self._fixture.written))

    def _changed(self, outputs: Outputs) -> bool:
        """Whether the wrong output differs from the repeated call's by more than a reordered sum would explain."""
        new, old = outputs[self._name], self._again[self._name]
        if elements.differing(new, old) is None:
            return False
        if not new.is_floating_point() or not torch.equal(_classes(new), _classes(old)):
            return True
        return elements.largest_difference(new, old) > _MIN_TELLING_CHANGE * (self._mismatch.outcome.max_error or 0)

    def _holds(self, output: torch.Tensor, word: torch.Tensor) -> bool:
        """Whether every wrong element of an output has the bit pattern `word`."""
        return bool((elements.bits(output) == word)[self._mismatch.mask].all())


def _classes(tensor: torch.Tensor) -> torch.Tensor:
    """Returns 0 for each finite element, 1 for NaN, 2 for +inf and 3 for -inf."""
    wide = tensor.double()
    return wide.masked_fill(wide.isfinite(), 0).nan_to_num(1, 2, 3)
