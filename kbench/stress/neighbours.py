"""Cases that differ from one in a single respect, on which a guess at why it fails can be tested."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ..model.axes import label
from ..model.layouts import STRIDED_LAYOUTS
from ..model.sweeps import Case
from .forms import Dimension, dimensions, relaid, resized

_MOST_CHOICES = 12  # of one axis


def neighbours(case: Case, listed: Sequence[Case]) -> Iterator[Case]:
    """`listed` are the table's cases, which show what the kernel is meant to take."""
    if case.stress:
        yield from (each for each in listed if each.id == case.stress.origin)
        return
    for axis, value in case.point.items():
        others = {label(axis, x.point[axis]): x.point[axis] for x in listed if axis in x.point and not x.raises}
        others.pop(label(axis, value), None)
        for other in list(others.values())[:_MOST_CHOICES]:
            with suppress(Exception):  # another sweep's choice, which this one's call need not take
                yield case.sweep.case({**case.point, axis: other})
    for layout in ("contiguous", *STRIDED_LAYOUTS) if "layout" not in case.point else ():
        if made := relaid(case, layout):
            yield replace(made, id=f"{case.id}/{layout}")
    for dimension in dimensions(case):
        for size in _sizes_near(dimension):
            if made := resized(case, dimension, size):
                own = case.sweep.case(made.point).id if dimension.axis else f"{case.id}/{dimension.name}={size}"
                yield replace(made, id=own)


def _sizes_near(dimension: Dimension) -> list[int]:
    """Each side of its own, every power of two that a block may have, and sizes that no block divides."""
    size, blocks = dimension.size, [2**power for power in range(13)]
    whole = [-(-size // block) * block for block in blocks]
    return [each for each in dict.fromkeys([size - 1, size + 1, *whole, *blocks, 3, 65, 1000]) if 0 < each != size]
