"""Summarises a tensor's values: the range, order and padding that random values must share to keep a call valid."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import torch

from .names import NotRecordable

_USUAL_MARKERS = (-100, -1)  # torch's default ignore_index, and the usual index of an empty slot
_MIN_POSITIVE_MARKER = 8  # a smaller non-negative argument is more likely a dimension than a padding index
# -10,000 is the mildest value that models add to mask a score, and bf16 rounds it to -9,984
_MAX_MASKED_SCORE = -1e4 * 0.99


class Contents(NamedTuple):
    """A summary of the values that one tensor argument held, over all the calls of one form.

    Each `is_` and `has_` field is true only if it held for every row of every call. A row lies along the last
    dimension.
    """

    low: float = math.inf  # this and `high` leave the marker out, and are never written as they are
    high: float = -math.inf
    marker: float | None = None  # stands for "none": an ignored index, or what an additive mask hides a score with
    is_mask: bool = False  # bools, or floats that are all 0 or the marker
    share: float = 0  # of a mask's elements that are true or 0, in the first call
    has_true: bool = False
    has_false: bool = False
    is_sorted: bool = False
    is_distinct: bool = False
    is_from_zero: bool = False
    longest_step: int = 0

    def merged(self, other: "Contents") -> "Contents":
        """Returns a summary that covers the values of both this one and `other`."""
        pairs = zip(self._fields, self, other, strict=True)
        both: dict[str, Any] = {name: a and b for name, a, b in pairs if isinstance(a, bool)}
        return self._replace(
            low=min(self.low, other.low),
            high=max(self.high, other.high),
            marker=other.marker if self.marker is None else self.marker,
            longest_step=max(self.longest_step, other.longest_step),
            **both,
        )


def contents_of(tensor: torch.Tensor, integers: Collection[int], ignore_index: object) -> Contents:
    """Summarises a tensor's values. `integers` are the call's integer arguments, which may be padding indices."""
    is_float = tensor.is_floating_point()
    if not tensor.numel() or tensor.is_complex() or (is_float and tensor.itemsize == 1):
        return Contents()
    if tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()):
        if is_float:
            return Contents(-math.inf, math.inf)
        raise NotRecordable("indices cannot be read on the meta device, or while a CUDA graph is captured")
    rows = torch.atleast_1d(tensor)
    if is_float:
        return _float_contents(rows)
    if tensor.dtype is torch.bool:
        return _mask_contents(rows)
    if isinstance(ignore_index, int) and (ignored := rows == ignore_index).any():
        return Contents(*_bounds(rows[~ignored].long().unique()), marker=ignore_index)
    return _integer_contents(
        rows.long(), {*_USUAL_MARKERS, *(each for each in integers if not 0 <= each < _MIN_POSITIVE_MARKER)}
    )


def _mask_contents(rows: torch.Tensor) -> Contents:
    share = int(rows.count_nonzero()) / rows.numel()
    return Contents(is_mask=True, share=share, has_true=bool(rows.any(-1).all()), has_false=not rows.all(-1).any())


def _float_contents(rows: torch.Tensor) -> Contents:
    """Summarises floats by their range, or as an additive mask if they are all 0 or very negative."""
    low, high = map(float, rows.aminmax())
    if math.isnan(low):
        return Contents(-math.inf, math.inf)
    is_hidden = low <= _MAX_MASKED_SCORE
    if high == 0 and (low == 0 or (is_hidden and ((rows == 0) | (rows <= _MAX_MASKED_SCORE)).all())):
        return _mask_contents(rows == 0)._replace(low=low, high=high, marker=low or None)
    return Contents(low, high)


def _integer_contents(rows: torch.Tensor, markers: Collection[int]) -> Contents:
    """Summarises integers by their range and order, and detects a padding index among `markers`.

    A padding index is the only negative value, or else the highest value of rows that are not sorted.
    """
    values, steps = rows.unique(), rows.diff()
    low, high = _bounds(values)
    is_sorted = bool((steps >= 0).all())
    if (values < 0).sum() == 1 and (low in markers or high >= 0):
        # An unknown padding index is dropped, since saving it would reveal an element.
        return Contents(*_bounds(values[1:]), marker=low if low in markers else None)
    if high > 0 and high in markers and not is_sorted:
        return Contents(*_bounds(values[:-1]), marker=high)
    if rows.shape[-1] == 1:
        return Contents(low, high)
    return Contents(
        low,
        high,
        is_sorted=is_sorted,
        is_distinct=bool(rows.sort().values.diff().all()),
        is_from_zero=not rows[..., 0].any(),
        longest_step=int(steps.max()),
    )


def _bounds(ascending: torch.Tensor) -> tuple[float, float]:
    """Returns the first and the last of some sorted integers, or (inf, -inf) if there are none."""
    return (int(ascending[0]), int(ascending[-1])) if len(ascending) else (math.inf, -math.inf)
