"""Whether a kernel left alone all the memory of its arguments that the reference does, or that it may overwrite."""

from collections.abc import Collection

from ..calls.inputs import Arguments, Inputs, overwrite
from ..model.op import Op
from ..model.outcome import Cause
from ..model.stops import WrongResult
from ..numerics import elements
from ..numerics.whereabouts import summarise


def written_by_reference(before: Inputs, after: Inputs, versions: dict[str, int]) -> list[str]:
    """The names of the arguments that it wrote. `versions` are those of `after`'s tensors from before the call."""
    pairs = list(zip(before.tensors().items(), after.tensors().values(), strict=True))
    changed = [name for (name, old), new in pairs if not elements.same_bits(old, new)]
    # A write may have left these values as they were. Views share one version, so it counts only where none changed.
    accounted = {new.untyped_storage().data_ptr() for (name, _), new in pairs if name in changed}
    bumped = [
        name
        for (name, _), new in pairs
        if new._version != versions[name] and (not new.numel() or new.untyped_storage().data_ptr() not in accounted)
    ]
    return list(dict.fromkeys([*changed, *bumped]))


def overwritable(op: Op, inputs: Arguments) -> list[str]:
    """The names of the arguments that a kernel may destroy. A module's state is never among them."""
    if isinstance(op.may_overwrite, bool):
        return [name for name, slot in inputs.slots.items() if op.may_overwrite and not slot.is_state]
    chosen = {id(inputs.tensors()[name]) for name, slot in inputs.slots.items() if slot.parameter in op.may_overwrite}
    return [name for name, each in inputs.tensors().items() if id(each) in chosen]


def how_to_allow(inputs: Arguments, name: str) -> tuple[str, ...]:
    slot = inputs.slots[name]
    option = f'["{slot.parameter}"]' if slot.parameter else "True"
    return () if slot.is_state else (f"if that is meant, say may_overwrite={option}",)


def bytes_changed(before: Inputs, after: Inputs, written: Collection[str]) -> int:
    """An update in place may touch one row of a huge tensor."""
    pairs = {id(after.tensors()[name]): (before.tensors()[name], after.tensors()[name]) for name in written}
    alike = ((old, new) for old, new in pairs.values() if old.shape == new.shape)
    return sum(elements.count_differing(old, new) * new.itemsize for old, new in alike)


def require_unchanged(candidate: Inputs, reference: Inputs, excepted: Collection[str], advises: bool = False) -> None:
    """The elements of `excepted` are made identical here, so that only stray writes are left."""
    candidate_tensors, reference_tensors = candidate.tensors(), reference.tensors()
    for name in excepted:
        if not elements.same_bits(candidate_tensors[name], reference_tensors[name]):
            overwrite(candidate_tensors[name], reference_tensors[name])
    reference_memory = reference.memory()
    for name, actual in candidate.memory().items():
        if name not in reference_memory or (wanted := reference_memory[name]).shape != actual.shape:
            raise WrongResult(Cause.CHANGED_INPUT, f"moved {name} to other memory")
        if (stray := elements.differing(actual, wanted)) is None:
            continue
        for other, tensor in candidate_tensors.items():
            if (changed := elements.differing(tensor, reference_tensors[other])) is not None:
                wrong = summarise(changed, tensor, reference_tensors[other], other)
                advice = how_to_allow(candidate, other) if advises else ()
                raise WrongResult(Cause.CHANGED_INPUT, elements=wrong, findings=advice)
        wrong = summarise(stray, actual, wanted)._replace(regions=())
        raise WrongResult(Cause.STRAY_WRITE, f"wrote between the elements of {name}; in its memory", elements=wrong)
