"""Whether a kernel left alone all the memory of its arguments that the reference does."""

from collections.abc import Collection

from ...model.outcome import Cause
from ...model.stops import WrongResult
from ..inputs import Inputs
from ..numerics import elements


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


def bytes_changed(before: Inputs, after: Inputs, written: Collection[str]) -> int:
    """An update in place may touch one row of a huge tensor."""
    pairs = {id(after.tensors()[name]): (before.tensors()[name], after.tensors()[name]) for name in written}
    masks = ((elements.differing(old, new), new.itemsize) for old, new in pairs.values() if old.shape == new.shape)
    return sum(elements.how_many(mask) * size for mask, size in masks if mask is not None)


def require_unchanged(candidate: Inputs, reference: Inputs, written: Collection[str]) -> None:
    """The values of `written` have been judged. They are made identical here, so that only stray writes are left."""
    candidate_tensors, reference_tensors = candidate.tensors(), reference.tensors()
    for name in written:
        if not elements.same_bits(candidate_tensors[name], reference_tensors[name]):
            candidate_tensors[name].data.copy_(reference_tensors[name])
    reference_memory = reference.memory()
    for name, actual in candidate.memory().items():
        if name not in reference_memory or (wanted := reference_memory[name]).shape != actual.shape:
            raise WrongResult(Cause.CHANGED_INPUT, f"moved {name} to other memory")
        if (stray := elements.differing(actual, wanted)) is None:
            continue
        for other, tensor in candidate_tensors.items():
            if (changed := elements.differing(tensor, reference_tensors[other])) is not None:
                raise WrongResult(
                    Cause.CHANGED_INPUT, elements=elements.summarise(changed, tensor, reference_tensors[other], other)
                )
        wrong = elements.summarise(stray, actual, wanted)
        raise WrongResult(Cause.STRAY_WRITE, f"wrote between the elements of {name}; in its memory", elements=wrong)
