"""Describes the values of a case's tensor. `kbench.calls.values` draws them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

VALUES = (
    *("normal", "large", "small", "negative", "uniform", "log-normal"),
    *("duplicates", "range", "special", "subnormal", "probabilities"),
)


@dataclass(frozen=True)
class Given:
    """Elements that the harness already has. `take(seed, draw)` returns them as a torch tensor."""

    take: Callable[[int, int], Any]


@dataclass(frozen=True)
class Drawn:
    """Elements that a problem's own code or files give. `take(seed, draw, device)` returns them as a torch tensor."""

    take: Callable[[int, int, Any], Any]


@dataclass(frozen=True)
class Between:
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low}..{self.high}"


@dataclass(frozen=True)
class Mask:
    share: float

    def __str__(self) -> str:
        return f"mask={self.share}"


@dataclass(frozen=True)
class Offsets:
    total: int

    def __str__(self) -> str:
        return f"offsets={self.total}"


Random = str | Between | Mask | Offsets


def between(low: float, high: float) -> Between:
    """Asks for values that are uniform from `low` up to `high`. An integer never reaches `high`."""
    if not (isinstance(low, Real) and isinstance(high, Real) and -math.inf < low < high < math.inf):
        raise ValueError(f"between takes two numbers, the lower one first, unlike {low!r} and {high!r}")
    return Between(low, high)


def mask(share: float = 0.5) -> Mask:
    """Asks for True, or 1, in about this share of the elements."""
    if not (isinstance(share, Real) and 0 <= share <= 1):
        raise ValueError(f"mask takes a share from 0 to 1, not {share!r}")
    return Mask(share)


def offsets(total: int) -> Offsets:
    """Asks for integers that rise from 0 to `total` along the last dimension, like the starts of packed sequences."""
    if not (isinstance(total, Integral) and total >= 0):
        raise ValueError(f"offsets takes the total length, a whole number, not {total!r}")
    return Offsets(int(total))
