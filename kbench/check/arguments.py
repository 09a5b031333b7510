"""Whether a kernel left alone all the memory of its arguments that the reference does."""

from collections.abc import Collection

from ..faults import Fault, Wrong
from ..inputs import Inputs
from . import elements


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


def require_unchanged(ours: Inputs, theirs: Inputs, written: Collection[str]) -> None:
    """The values of `written` are settled. They are made identical here, so that only stray writes are left."""
    our_tensors, their_tensors = ours.tensors(), theirs.tensors()
    for name in written:
        if not elements.same_bits(our_tensors[name], their_tensors[name]):
            our_tensors[name].data.copy_(their_tensors[name])
    their_memory = theirs.memory()
    for name, our in ours.memory().items():
        if name not in their_memory or (their := their_memory[name]).shape != our.shape:
            raise Wrong(Fault.INPUT_CHANGED, f"moved {name} to other memory")
        if (stray := elements.differing(our, their)) is None:
            continue
        for other, tensor in our_tensors.items():
            if (changed := elements.differing(tensor, their_tensors[other])) is not None:
                evidence = elements.describe(changed, tensor, their_tensors[other])
                raise Wrong(Fault.INPUT_CHANGED, f"in {other}, {evidence}")
        evidence = elements.describe(stray, our, their)
        raise Wrong(Fault.STRAY_WRITE, f"wrote between the elements of {name}; in its memory, {evidence}")
