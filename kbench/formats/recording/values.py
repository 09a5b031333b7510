"""Chooses the random values that stand for what a recorded tensor held."""

import math
from collections.abc import Collection
from typing import NamedTuple

import torch

from ...model import dtypes
from .contents import Contents
from .tensors import TensorForm

# A table defines those of these that it uses.
HELPERS = {
    "marked": '''
def marked(t, marker):
    """Every fourth element is the marker, which stands for "none"."""
    t = t.contiguous()
    t.view(-1)[1::4] = marker
    return t
''',
    "first_is": '''
def first_is(t, value):
    """So that no row is masked as a whole."""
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
    """No value comes twice in a row, and all stay below `high`."""
    return t.clamp(max=high - t.shape[-1]) + t.argsort().argsort()
''',
    "evenly": '''
def evenly(t):
    """So that no sequence is longer than the longest that the call allows."""
    return torch.arange(t.shape[-1], device=t.device) * t[..., -1:] // (t.shape[-1] - 1)
''',
}


class Values(NamedTuple):
    """As source."""

    kind: str = ""
    arrange: str = ""  # an expression of the random tensor `t`
    has_rows: bool = False  # whether these say something of the last dimension

    @property
    def keywords(self) -> list[str]:
        return [f"values={self.kind}"] * bool(self.kind) + [f"arrange=lambda t: {self.arrange}"] * bool(self.arrange)


def values_for(form: TensorForm, contents: Contents, sizes: Collection[int]) -> Values:
    """`sizes` are the numbers that the table shows anyway."""
    if 0 in form.shape:
        return Values()
    if form.dtype == "bool":
        return _mask(form, contents)
    if not dtypes.has_fractions(form.dtype):
        return _integers(form, contents, sizes)
    if contents.is_mask and contents.marker is not None:
        drawn = _mask(form, contents)
        return drawn._replace(arrange=f"additive({drawn.arrange or 't'}, {_hidden(form.dtype, contents.marker)})")
    # Such as a variance or a probability.
    return Values('"uniform"' if contents.low >= 0 and contents.high > 0 else "")


def _mask(form: TensorForm, contents: Contents) -> Values:
    kind = f"mask({min(max(round(contents.share, 1), 0.1), 0.9)})"
    if form.shape and (contents.has_true or contents.has_false):
        return Values(kind, f"first_is(t, {contents.has_true})", has_rows=True)
    return Values(kind)


def _hidden(dtype: str, marker: float) -> str:
    if marker == -math.inf:
        return "-torch.inf"
    return "torch.finfo(t.dtype).min" if marker <= torch.finfo(dtypes.to_torch(dtype)).min else f"{marker:.0e}"


def _integers(form: TensorForm, contents: Contents, sizes: Collection[int]) -> Values:
    if contents.low > contents.high:
        assert contents.marker is not None
        return Values(f"between({contents.marker}, {contents.marker + 1})")
    least, most = int(contents.low), int(contents.high)
    # Zero may be no valid length or divisor, so it is drawn only if it was seen.
    low = min(least, 1) if least >= 0 else -_rounded(-least, sizes)
    high = _rounded(most + 1, sizes) if most >= 0 else 0
    if low not in dtypes.integers(form.dtype):  # a uint64 with its top bit set
        return Values()
    if contents.marker is not None:
        return Values(f"between({low}, {high})", f"marked(t, {contents.marker})")
    if contents.is_sorted and contents.is_from_zero and most:
        total = most if most in sizes else high - 1
        is_limited = contents.longest_step > 1 and any(contents.longest_step == each < total for each in sizes)
        return Values(f"offsets({total})", "evenly(t)" * is_limited, has_rows=True)
    arrange, length = "t", math.prod(form.shape[-1:])
    # A few values from a wide range are distinct by chance, and repeats are worth testing.
    if contents.is_distinct and (contents.is_sorted or most - least < math.prod(form.shape) * length / 2):
        high = max(high, low + length)
        arrange = f"distinct(t, {high})"
    if contents.is_sorted and most > least:
        arrange += ".sort().values"
    return Values(f"between({low}, {high})", arrange * (arrange != "t"), has_rows=arrange != "t")


def _rounded(bound: int, sizes: Collection[int]) -> int:
    """Down to its first digit: an exact bound would tell an element, and a higher one might be out of range."""
    if bound in sizes or bound.bit_count() == 1:
        return bound
    unit: int = 10 ** (len(str(bound)) - 1)
    return bound // unit * unit
