"""Changes to arguments that the reference leaves alone."""

from collections.abc import Collection

from ...calls.inputs import Arguments, overwrite
from ...model.outcome import Cause
from ...model.stops import WrongResult
from ...numerics import elements
from ...numerics.whereabouts import summarise
from ..series import KernelCall
from .form import FORM
from .guard import Guard


class InputForm(Guard):
    """Fails a kernel that resizes or restrides an argument in another way than the reference."""

    def inspect(self, call: KernelCall) -> None:
        require_same_input_form(call)


class InputValues(Guard):
    """Fails a kernel that writes to a read-only argument, or to the gaps between any argument's elements."""

    def inspect(self, call: KernelCall) -> None:
        require_same_input_values(call, excepted=call.fixture.writable)


def require_same_input_form(call: KernelCall) -> None:
    fixture = call.fixture
    for (name, actual), wanted in zip(
        call.inputs.tensors().items(), call.expected.inputs.tensors().values(), strict=True
    ):
        same_strides = actual.stride() == wanted.stride() or (name in fixture.written and not fixture.rules.strict)
        if not same_strides or any(read(actual) != read(wanted) for read in FORM.values()):
            raise WrongResult(Cause.CHANGED_INPUT, f"changed the shape or strides of {name}")


def require_same_input_values(call: KernelCall, excepted: Collection[str]) -> None:
    """Raises unless all the memory behind the arguments equals the reference's, apart from the elements of `excepted`.

    It first overwrites those elements with the reference's, so that whole buffers can be compared.
    """
    tensors, expected = call.inputs.tensors(), call.expected.inputs.tensors()
    for name in excepted:
        if not elements.same_bits(tensors[name], expected[name]):
            overwrite(tensors[name], expected[name])
    expected_memory = call.expected.inputs.memory()
    for name, actual in call.inputs.memory().items():
        if name not in expected_memory or (wanted := expected_memory[name]).shape != actual.shape:
            raise WrongResult(Cause.CHANGED_INPUT, f"moved {name} to other memory")
        if (stray := elements.differing(actual, wanted)) is None:
            continue
        for other, tensor in tensors.items():
            if (changed := elements.differing(tensor, expected[other])) is not None:
                wrong = summarise(changed, tensor, expected[other], other)
                advice = () if call.fixture.rules.strict else may_overwrite_advice(call.inputs, other)
                raise WrongResult(Cause.CHANGED_INPUT, elements=wrong, findings=advice)
        wrong = summarise(stray, actual, wanted)._replace(regions=())
        raise WrongResult(Cause.STRAY_WRITE, f"wrote between the elements of {name}; in its memory", elements=wrong)


def may_overwrite_advice(inputs: Arguments, name: str) -> tuple[str, ...]:
    """Returns the finding that tells how a table allows writes to this argument. A module's state has none."""
    slot = inputs.slots[name]
    option = f'["{slot.parameter}"]' if slot.parameter else "True"
    return () if slot.is_state else (f"if that is meant, say may_overwrite={option}",)
