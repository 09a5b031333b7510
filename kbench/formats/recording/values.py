"""Chooses the random values that a recorded table draws in place of a tensor's real ones, and writes their source."""

import math
from collections.abc import Collection
from typing import NamedTuple

import torch

from ...model import dtypes
from .contents import Contents
from .tensors import TensorForm

# The source of functions for `arrange`. A recorded table gets a copy of each that it uses.
HELPERS = {
    "marked": '''
def marked(t, marker):
    """Sets every fourth element to the marker, such as an ignored index."""
    t = t.contiguous()
    t.view(-1)[1::4] = marker
    return t
''',
    "first_is": '''
def first_is(t, value):
    """Sets the first element of each row, so that no row is masked as a whole."""
    t = t.clone()
    t[..., 0] = value
    return t
''',
    "additive": '''
def additive(t, hidden):
    """Turns a mask of ones and zeros into one that is added to scores."""
    return torch.zeros_like(t).masked_fill(t == 0, hidden)
''',
    "distinct": '''
def distinct(t, high):
    """Makes the values of each row distinct, and keeps them below `high`."""
    return t.clamp(max=high - t.shape[-1]) + t.argsort().argsort()
''',
    "evenly": '''
def evenly(t):
    """Spaces offsets evenly, so that no sequence is longer than the call allows."""
    return torch.arange(t.shape[-1], device=t.device) * t[..., -1:] // (t.shape[-1] - 1)
''',
}


class Values(NamedTuple):
    """The source of the `values` and `arrange` of a recorded `Tensor`."""

    kind: str = ""  # such as `between(0, 100)`
    arrange: str = ""  # an expression of the random tensor `t`
    has_rows: bool = False  # whether they constrain the last dimension, such as by sorting it

    @property
    def keywords(self) -> list[str]:
        keywords = []
        if self.kind:
            keywords.append(f"values={self.kind}")
        if self.arrange:
            keywords.append(f"arrange=lambda t: {self.arrange}")
        return keywords


def values_for(form: TensorForm, contents: Contents, sizes: Collection[int]) -> Values:
    """Chooses random values that resemble a tensor's recorded ones, without revealing any of them.

    `sizes` are the call's dimensions and integer arguments, which the table shows anyway and may use as bounds.
    """
    if 0 in form.shape:
        return Values()
    if form.dtype == "bool":
        return _mask_values(form, contents)
    if not dtypes.has_fractions(form.dtype):
        return _integer_values(form, contents, sizes)
    if contents.is_mask and contents.marker is not None:
        drawn = _mask_values(form, contents)
        return drawn._replace(
            arrange=f"additive({drawn.arrange or 't'}, {_masked_score_source(form.dtype, contents.marker)})"
        )
    # Such as a variance or a probability.
    return Values('"uniform"' if contents.low >= 0 and contents.high > 0 else "")


def _mask_values(form: TensorForm, contents: Contents) -> Values:
    """Chooses a random mask of about the recorded density, kept between 10% and 90% so that both values occur."""
    kind = f"mask({min(max(round(contents.share, 1), 0.1), 0.9)})"
    if form.shape and (contents.has_true or contents.has_false):
        return Values(kind, f"first_is(t, {contents.has_true})", has_rows=True)
    return Values(kind)


def _masked_score_source(dtype: str, marker: float) -> str:
    """Returns the source of the value with which an additive mask hides a score."""
    if marker == -math.inf:
        return "-torch.inf"
    return "torch.finfo(t.dtype).min" if marker <= torch.finfo(dtypes.to_torch(dtype)).min else f"{marker:.0e}"


def _integer_values(form: TensorForm, contents: Contents, sizes: Collection[int]) -> Values:
    """Chooses random integers with the recorded range, padding index and order."""
    if contents.low > contents.high:
        assert contents.marker is not None
        return Values(f"between({contents.marker}, {contents.marker + 1})")
    least, most = int(contents.low), int(contents.high)
    # Zero may be no valid length or divisor, so it is drawn only if it was seen.
    low = min(least, 1) if least >= 0 else -_rounded_down(-least, sizes)
    high = _rounded_down(most + 1, sizes) if most >= 0 else 0
    if low not in dtypes.integers(form.dtype):  # a uint64 with its top bit set
        return Values()
    if contents.marker is not None:
        return Values(f"between({low}, {high})", f"marked(t, {contents.marker})")
    if contents.is_sorted and contents.is_from_zero and most:
        total = most if most in sizes else high - 1
        is_limited = contents.longest_step > 1 and any(contents.longest_step == each < total for each in sizes)
        return Values(f"offsets({total})", "evenly(t)" if is_limited else "", has_rows=True)
    arrange, length = "t", math.prod(form.shape[-1:])
    # A few values from a wide range are distinct by chance, and repeats are worth testing.
    if contents.is_distinct and (contents.is_sorted or most - least < math.prod(form.shape) * length / 2):
        high = max(high, low + length)
        arrange = f"distinct(t, {high})"
    if contents.is_sorted and most > least:
        arrange += ".sort().values"
    if arrange == "t":
        return Values(f"between({low}, {high})")
    return Values(f"between({low}, {high})", arrange, has_rows=True)


def _rounded_down(bound: int, sizes: Collection[int]) -> int:
    """Rounds a bound down to its first digit, unless it is a power of two or one of `sizes`.

    An exact bound would reveal an element, and a higher one might be out of range.
    """
    if bound in sizes or bound.bit_count() == 1:
        return bound
    unit: int = 10 ** (len(str(bound)) - 1)
    return bound // unit * unit
