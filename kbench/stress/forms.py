"""A case at another length, or in another layout."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ..model.call import Call, Tensor, View, with_tensors
from ..model.layouts import Shape, as_shape, is_distinct
from ..model.nested import leaves
from ..model.sweeps import Case
from ..model.values import Random

_ALWAYS_SMALL = 2**16  # elements
_MOST_GROWTH = 4


class Dimension(NamedTuple):
    """A size that a case can be made again with another value of."""

    name: str
    size: int
    is_last: bool  # of a tensor
    axis: str = ""  # that holds it; empty if the sweep's call spells the size out
    position: int | None = None  # in that axis, if it is a shape


def dimensions(case: Case) -> list[Dimension]:
    shapes = [each.shape for each in case.call.tensors]
    sizes, lasts = {size for shape in shapes for size in shape}, {shape[-1] for shape in shapes if shape}
    found = [
        Dimension(axis if index is None else f"{axis.replace('shape', 'dim')}{index}", size, size in lasts, axis, index)
        for axis, value in case.point.items()
        for index, size in _sizes_in(value)
        if size in sizes
    ]
    if found or not lasts or not _is_free_to_resize(case.call):
        return found
    return [Dimension("length", next(shape[-1] for shape in shapes if shape), is_last=True)]


def resized(case: Case, dimension: Dimension, size: int) -> Case | None:
    """None if the table's call does not take that size, or the case would grow a lot."""
    _, old, _, axis, index = dimension
    try:
        if axis:
            value = case.point[axis]
            new = size if index is None else type(value)([*value[:index], size, *value[index + 1 :]])
            made = case.sweep.case({**case.point, axis: new})
            made = replace(case, call=made.call, shape=made.shape, point=made.point)
        else:
            call = with_tensors(case.call, lambda x: replace(x, shape=_swapped(x.shape, old, size)))
            made = replace(case, call=call, shape=_swapped(case.shape, old, size))
    except Exception:  # the user's code, at a size that they never listed
        return None
    is_other = [each.shape for each in made.call.tensors] != [each.shape for each in case.call.tensors]
    return made if is_other and made.elements <= max(_ALWAYS_SMALL, _MOST_GROWTH * case.elements) else None


def relaid(case: Case, layout: str) -> Case | None:
    """None if that changes nothing. A tensor that is viewed keeps its layout, which the view may rely on."""
    viewed = _viewed(case.call)

    def changes(spec: Tensor) -> bool:
        fits = layout == "contiguous" or is_distinct(layout, spec.shape)
        return fits and spec.layout != layout and spec not in viewed

    if not any(map(changes, case.call.tensors)):
        return None
    return replace(case, call=with_tensors(case.call, lambda x: replace(x, layout=layout) if changes(x) else x))


def _sizes_in(value: Any) -> Iterator[tuple[int | None, int]]:
    if type(value) is int:
        yield None, value
    elif isinstance(value, tuple | list) and all(type(each) is int and each >= 0 for each in value):
        yield from enumerate(as_shape(value))


def _is_free_to_resize(call: Call) -> bool:
    """Listed elements, an arrangement and a view may each rely on a size."""
    return not _viewed(call) and all(isinstance(each.values, Random) and not each.arrange for each in call.tensors)


def _viewed(call: Call) -> set[Tensor]:
    return {each.base for each in leaves(tuple(call.parts)) if isinstance(each, View)}


def _swapped(shape: Shape, old: int, new: int) -> Shape:
    return tuple(new if size == old else size for size in shape)
