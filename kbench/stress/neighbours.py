"""Derives cases that differ from a failing one in a single respect. A hint at its cause is tested on them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ..model.axes import label
from ..model.layouts import STRIDED_LAYOUTS
from ..model.sweeps import Case
from .edits import dimensions, with_layout, with_size

_MAX_CHOICES_PER_AXIS = 12  # enough for a table's dtypes or layouts, while a long list of shapes is cut short
_TILE_SIZES = [2**power for power in range(13)]  # 1 to 4096
_PARTIAL_TILE_SIZES = (3, 65, 1000)  # small, medium and large, and no multiple of a tile of 16 or more


def neighbours(case: Case, listed: Sequence[Case]) -> Iterator[Case]:
    """Yields the cases that differ from `case` in one axis, in their layout or in one size.

    `listed` are the table's cases, which show what values each axis may take. The only neighbour of a `--stress` case
    is the case that it was derived from.
    """
    if case.stress:
        yield from (each for each in listed if each.id == case.stress.origin)
        return
    yield from _with_other_choices(case, listed)
    if "layout" not in case.point:
        for layout in ("contiguous", *STRIDED_LAYOUTS):
            if changed := with_layout(case, layout):
                yield replace(changed, id=f"{case.id}/{layout}")
    for dimension in dimensions(case):
        for size in _sizes_near(dimension.size):
            if resized := with_size(case, dimension, size):
                name = case.sweep.case(resized.point).id if dimension.axis else f"{case.id}/{dimension.name}={size}"
                yield replace(resized, id=name)


def _with_other_choices(case: Case, listed: Sequence[Case]) -> Iterator[Case]:
    """Yields copies of a case in which one axis has another of the values that the table lists for it."""
    for axis, value in case.point.items():
        others = {label(axis, x.point[axis]): x.point[axis] for x in listed if axis in x.point and not x.raises}
        others.pop(label(axis, value), None)
        for other in list(others.values())[:_MAX_CHOICES_PER_AXIS]:
            with suppress(Exception):  # another sweep's choice, which this one's call need not take
                yield case.sweep.case({**case.point, axis: other})


def _sizes_near(size: int) -> list[int]:
    """Returns sizes that tell tiling bugs apart: size ± 1, size rounded up to each tile, and some fixed ones."""
    rounded_up = [-(-size // tile) * tile for tile in _TILE_SIZES]
    candidates = dict.fromkeys([size - 1, size + 1, *rounded_up, *_TILE_SIZES, *_PARTIAL_TILE_SIZES])
    return [each for each in candidates if each > 0 and each != size]
