"""The cases that `--stress` derives from one that a table lists. docs/stress.md describes each."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ..model import dtypes
from ..model.axes import label
from ..model.call import Tensor, with_tensors
from ..model.layouts import STRIDED_LAYOUTS
from ..model.sweeps import STRESS_LABEL, Case, Stress
from .forms import dimensions, relaid, resized
from .hard_values import HARD_VALUES

MOST_DERIVED = 50  # from one case, as a rule

_MOST_INPUTS = 4  # that get hard values one at a time
_UNCONSTRAINED = ("normal", "large", "small", "negative")  # a table that asks for other values may need them
_LAST_LENGTHS = (1, 31, 33, 127, 129, 1023, 1025, 4097)
_OTHER_LENGTHS = (1, 33, 129)


def stressed(case: Case) -> Iterator[Case]:
    if case.raises or case.stress or case.sweep.drop_in or not (case.call.tensors and case.elements):
        return
    yield from with_hard_values(case)
    for dimension in dimensions(case):
        edge = 1 << (dimension.size - 1).bit_length()
        lengths = {str(each): each for each in (_LAST_LENGTHS if dimension.is_last else _OTHER_LENGTHS)}
        if dimension.is_last and edge > max(_LAST_LENGTHS):
            lengths |= {"under-a-block": edge - 1, "over-a-block": edge + 1}
        for words, length in lengths.items():
            if other := resized(case, dimension, length):
                yield _derived(case, other, Stress(f"{dimension.name}-{words}", changes_form=True))
    for layout in STRIDED_LAYOUTS:
        if other := relaid(case, layout):
            yield _derived(case, other, Stress(layout, changes_form=True))


def with_hard_values(case: Case) -> Iterator[Case]:
    """Integers stay as they are, since they may be indices."""
    free = [
        each
        for each in case.call.tensors
        if dtypes.has_fractions(each.dtype) and isinstance(each.values, str) and each.values in _UNCONSTRAINED
    ]
    for name, hard in HARD_VALUES.items():
        fit = [each for each in free if each.dtype not in hard.not_in and 0 not in each.shape]
        for chosen in [fit] * bool(fit) if hard.at_once else [[each] for each in fit[:_MOST_INPUTS]]:
            position = 1 if hard.at_once else case.call.tensors.index(chosen[0]) + 1
            other = replace(case, call=with_tensors(case.call, partial(_changed, hard.change, chosen)))
            yield _derived(case, other, Stress(name + f"-in-{position}" * (position > 1), masks=hard.masks))


def _changed(change: Callable[[Any], Any], chosen: Collection[Tensor], spec: Tensor) -> Tensor:
    """The table's own arrangement comes last, so that what it sorts stays sorted."""

    def arrange(values: Any) -> Any:
        hard = change(values.float() if values.itemsize < 4 else values).to(values.dtype)
        return spec.arrange(hard) if spec.arrange else hard

    return replace(spec, arrange=arrange) if spec in chosen else spec


def _derived(case: Case, other: Case, stress: Stress) -> Case:
    """Cases that differ only in sizes, layouts and values are one family."""
    varied = {"layout", "values", *(each.axis for each in dimensions(case))}
    options = tuple(label(axis, value) for axis, value in case.point.items() if axis not in varied)
    outline = tuple((each.dtype, len(each.shape), each.requires_grad) for each in case.call.tensors)
    family = options, outline, len(case.call.args), tuple(case.call.kwargs)
    return replace(
        other, id=f"{case.id}{STRESS_LABEL}{stress.name}", stress=stress._replace(family=family, origin=case.id)
    )
