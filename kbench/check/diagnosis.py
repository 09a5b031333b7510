"""Finds out why a kernel's values are wrong, by calling it again with one thing changed at a time.

A cause is named only if the wrong elements follow that change repeatably, and by more than they vary from run to run.
"""

from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import torch

from ..calls.fp4 import unpacked
from ..calls.inputs import Inputs, fill, overwrite, place
from ..calls.invocation import invoke
from ..calls.outputs import Gradients, Outputs, as_stored, collect, share_memory, snapshot
from ..model.outcome import Cause
from ..numerics import elements
from .expected import Expected, Mismatch
from .fixture import Fixture
from .guarded_call import Conditions, GuardedInputs
from .memory import POISONS
from .reference import run_reference
from .trials import REPEATS, fails_only_with, is_in_trial
from .wrong_elements import WrongSample

_UNUSED_DRAW = 8  # no call has seen its values, nor those of any later draw
_FIRST_REPEATS = 2  # of the failing call; each is kept whole


class _Finding(NamedTuple):
    cause: Cause
    observation: str = ""
    state: Literal["wrong", "poisoned", "unchanged"] = "wrong"  # of the wrong elements


def diagnose(
    fixture: Fixture, mismatch: Mismatch, got: Outputs, expected: Expected, conditions: Conditions, was_right: bool
) -> None:
    """Amends `mismatch` with its cause, if an experiment confirms one."""
    wrong = mismatch.outcome.elements
    assert wrong
    if is_in_trial():
        return None
    if isinstance(expected.result, Gradients) and elements.is_zero(got[mismatch.name]):
        return mismatch.amend(findings=("it is zero throughout",))
    with suppress(Exception):  # a kernel that breaks down altogether is still wrong as it was found
        if found := _Experiments(fixture, mismatch, got, expected, conditions, was_right).explain():
            findings = (found.observation,) if found.observation else ()
            mismatch.amend(cause=found.cause, findings=findings, elements=wrong._replace(state=found.state))


class _Experiments:
    """The calls that diagnose one wrong output. Each method returns a finding, or None if its cause is unconfirmed."""

    def __init__(
        self, fixture: Fixture, mismatch: Mismatch, got: Outputs, expected: Expected, seen: Conditions, was_right: bool
    ) -> None:
        self._fixture, self._mismatch, self._got, self._expected = fixture, mismatch, got, expected
        self._name, self._values, self._was_right = mismatch.name, expected.original_inputs, was_right
        self._seen, self._idle = seen, seen._replace(busy_stream=False, poison=seen.poison or POISONS[0])
        self._wrong = WrongSample(mismatch.mask, got[self._name], expected.outputs[self._name])
        self._again = self._call(self._values, self._idle)

    def explain(self) -> _Finding | None:
        experiments = [self._unrepeatable, self._worn_out, self._written, self._poison, self._surroundings]
        # On extreme values a faulty kernel may give a constant. A cache would have shown on the listed case.
        experiments += () if self._fixture.case.stress else (self._stale,)
        return next(filter(None, (each() for each in experiments)), None)

    def _unrepeatable(self) -> _Finding | None:
        """Repeats the call on an idle device, which reveals a race, a side stream or an early return."""
        repeats = [self._again, *(self._call(self._values, self._idle) for _ in range(_FIRST_REPEATS - 1))]
        right = [self._is_right(each) for each in repeats]
        if all(right) and self._seen != self._idle:
            unused = self._fixture.values(_UNUSED_DRAW)
            if fails_only_with(partial(self._fails_as_seen, unused), self._fails_when_idle):
                if not self._seen.busy_stream:
                    return None  # wrong only as it is really called; nothing more can be learnt under the guards
                if self._fixture.device.type == "cuda":
                    advice = "it is right only on an idle device: launch on torch's current stream"
                    return _Finding(Cause.SIDE_STREAM, advice)
                return _Finding(Cause.EARLY_RETURN, "it is right a moment later")
        if any(right):
            return _Finding(Cause.NONDETERMINISTIC, "the same call was right when repeated")
        if self._wrong.comes_and_goes([each[self._name] for each in repeats]):
            return _Finding(Cause.NONDETERMINISTIC, "other elements were wrong when the call was repeated")
        return None

    def _worn_out(self) -> _Finding | None:
        """Repeats the case's first call, which reveals a kernel that has stopped working."""
        if not self._was_right:
            return None
        first = self._fixture.expect(0)
        if any(first.accepts(self._call(first.original_inputs, Conditions())) for _ in range(REPEATS)):
            return None
        return _Finding(Cause.WRONG_LATER, "the first call, which was right, is now wrong too")

    def _written(self) -> _Finding | None:
        """Changes a written argument's old values, which reveals elements that only one of the two functions writes."""
        name = self._name
        if (
            name not in self._fixture.written
            or unpacked(self._values.tensors()[name]).shape != self._mismatch.mask.shape
        ):
            return None
        if self._keeps(self._again[name], self._values) and self._kernel_keeps_other_values():
            return _Finding(Cause.UNWRITTEN_OUTPUT, state="unchanged")
        draws = range(_UNUSED_DRAW, _UNUSED_DRAW + REPEATS)
        if self._keeps(self._expected.outputs[name], self._values) and all(map(self._reference_keeps, draws)):
            return _Finding(Cause.STRAY_WRITE, "the reference leaves those elements alone")
        return None

    def _poison(self) -> _Finding | None:
        """Changes the poison, which reveals an output that is never written or a read of uninitialised memory."""
        first = self._idle.poison
        assert first is not None
        others = [each for each in (*POISONS, 0) if each != first]  # with zeros, since both others may end in NaN
        if self._is_poison(self._again[self._name], first):
            other = self._output(self._values, self._idle._replace(poison=others[0]))
            if self._is_poison(other, others[0]):
                return _Finding(Cause.UNWRITTEN_OUTPUT, state="poisoned")
        if any(self._follows(self._values, self._idle._replace(poison=each)) for each in others):
            return _Finding(Cause.UNINITIALISED_READ, "the values follow what torch.empty's memory held")
        return None

    def _poison_as_compared(self, byte: int) -> torch.Tensor:
        """Returns the bits that the wrong output would be compared by if it held nothing but poison."""
        stored = as_stored(self._expected.result, self._expected.inputs, self._fixture.written)[self._name]
        element = stored.new_empty(())
        elements.poison(element, byte)
        word = elements.bits(unpacked(element))
        return word.repeat(stored.shape[-1:] or 1) if word.dim() else word  # a byte of fp4 is a pair of values

    def _surroundings(self) -> _Finding | None:
        """Changes the guard bands and the padding, which reveals an out-of-bounds read."""
        others = (self._idle._replace(surroundings=self._idle.surroundings + step) for step in (1, 2))
        if any(self._follows(self._values, each) for each in others):
            return _Finding(Cause.STRAY_READ, "the values follow what lies before or after an input")
        if all(buffer.numel() <= place(spec, buffer).numel() for spec, buffer in self._values.buffers.items()):
            return None
        padded = self._fixture.values(_UNUSED_DRAW)
        for spec, buffer in padded.buffers.items():
            fill(spec, buffer, place(spec, self._values.buffers[spec]))
        if self._follows(padded, self._idle):
            return _Finding(Cause.STRAY_READ, "the values follow the gaps between an input's elements")
        return None

    def _stale(self) -> _Finding | None:
        """Changes the inputs' addresses and then their values, which reveals a cached result."""
        fixture, before = self._fixture, self._again[self._name]
        if self._depends_on_address():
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

    def _depends_on_address(self) -> bool:
        """Whether the values are wrong in buffers that have held others, and right in new ones."""
        moved = GuardedInputs(self._values, self._fixture.device, True, self._fixture.case.elements)

        def fails_when_moved() -> bool:
            return not self._is_right(self._call(self._values, self._idle, moved))

        if fails_when_moved():
            return False
        unused = self._fixture.values(_UNUSED_DRAW)

        def fails_after_other_values() -> bool:
            self._fixture.observe(unused, self._idle)  # a cache of one entry may have lost its stale one
            return self._fails_when_idle()

        return fails_only_with(fails_after_other_values, fails_when_moved)

    def _fails_when_idle(self) -> bool:
        return not self._is_right(self._call(self._values, self._idle))

    def _fails_as_seen(self, unused: Inputs) -> bool:
        """Whether the call fails again under its first conditions. `unused` is what a read that comes early finds."""
        fixture = self._fixture
        if self._seen.busy_stream:
            fixture.observe(unused, self._idle)  # only a call fills the buffers of a solution's process
        observed = fixture.observe(self._values, self._seen)
        if observed.changed_later or (self._seen.busy_stream and fixture.device.type == "cpu"):
            return observed.changed_later  # a CPU has no stream, so nothing else can come of a busy one
        return not self._is_right(collect(observed.result, fixture.guarded.inputs, fixture.written))

    def _kernel_keeps_other_values(self) -> bool:
        """Whether poison in a destination survives too. The kernel may have written the very zeros that were there."""
        fixture = self._fixture
        if self._name not in fixture.destinations:
            return True  # no other values could tell: they are an input too
        fixture.guarded.inputs.refill(self._values)
        destination = fixture.guarded.inputs.tensors()[self._name]
        overwrite(elements.bits(destination), torch.tensor(elements.poison_word(destination, POISONS[1])))
        return self._is_poison(self._output(None, self._idle), POISONS[1])

    def _reference_keeps(self, draw: int) -> bool:
        """Whether the reference leaves the wrong elements alone on another draw too, as an in-place ReLU would not.

        If the written argument differs in that draw, the others keep their values, since they may say where to write.
        """
        fixture, name, other = self._fixture, self._name, self._fixture.values(draw)
        if not self._keeps(unpacked(other.tensors()[name]), self._values):
            for spec, buffer in other.buffers.items():
                if not share_memory(buffer, other.tensors()[name]):
                    buffer.copy_(self._values.buffers[spec])
            other = Inputs(other.call, other.buffers)
        before = unpacked(other.tensors()[name]).clone()
        run_reference(fixture.op, fixture.case, other, fixture.device, invoke)
        return self._holds(unpacked(other.tensors()[name]), elements.bits(before))

    def _follows(self, values: Inputs, conditions: Conditions) -> bool:
        """Whether the wrong elements follow the change from the idle call to this one."""
        unchanged = partial(self._output, self._values, self._idle)
        return self._wrong.follows(partial(self._output, values, conditions), unchanged)

    def _call(self, values: Inputs | None, conditions: Conditions, moved: GuardedInputs | None = None) -> Outputs:
        observed = self._fixture.observe(values, conditions, moved)
        return snapshot(collect(observed.result, (moved or self._fixture.guarded).inputs, self._fixture.written))

    def _output(self, values: Inputs | None, conditions: Conditions) -> torch.Tensor:
        return self._call(values, conditions)[self._name]

    def _is_right(self, outputs: Outputs) -> bool:
        return not elements.identical(outputs, self._got) and self._expected.accepts(outputs)

    def _keeps(self, output: torch.Tensor, before: Inputs) -> bool:
        """Whether every wrong element of a written argument has the value that it has in `before`."""
        return self._holds(output, elements.bits(unpacked(before.tensors()[self._name])))

    def _is_poison(self, output: torch.Tensor, byte: int) -> bool:
        return self._holds(output, self._poison_as_compared(byte))

    def _holds(self, output: torch.Tensor, word: torch.Tensor) -> bool:
        """Whether every wrong element of an output has the bit pattern `word`."""
        return bool((elements.bits(output) == word)[self._mismatch.mask].all())
