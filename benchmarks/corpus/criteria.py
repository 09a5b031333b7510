"""The comparisons that other test suites make, restated.

A result is named "out0", "out1" and so on, and a gradient by its input, such as "q". A keyword overrides the tolerance
for the tensor of that name.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch


class Compared(NamedTuple):
    """One result or gradient of a kernel, beside what it may be compared with."""

    name: str
    got: torch.Tensor
    expected: torch.Tensor  # from torch code, in the case's dtype
    exact: torch.Tensor  # from the reference in float64


Criterion = Callable[[Compared], bool]  # True for a pass


def assert_close(each: Compared) -> bool:
    """Applies `torch.testing.assert_close` at its defaults."""
    try:
        torch.testing.assert_close(each.got, each.expected)
    except AssertionError:
        return False
    return True


def allclose(atol: float, rtol: float, **others: tuple[float, float]) -> Criterion:
    """Requires |got - expected| <= atol + rtol |expected| of every element."""

    def passes(each: Compared) -> bool:
        absolute, relative = others.get(each.name, (atol, rtol))
        return torch.allclose(each.got.double(), each.expected.double(), atol=absolute, rtol=relative)

    return passes


def rms_ratio(ratio: float, **others: float) -> Criterion:
    """Requires RMS(got - expected) < ratio RMS(expected), unless no element is more than 1e-6 off."""

    def passes(each: Compared) -> bool:
        error = each.got.double() - each.expected.double()
        allowed = others.get(each.name, ratio) * (rms(each.expected.double()) + 1e-8)
        return largest(error) <= 1e-6 or rms(error) < allowed

    return passes


def times_baseline(measure: Callable[[torch.Tensor], float], factor: float, slack: float, **others: float) -> Criterion:
    """Requires measure(got - exact) <= factor measure(expected - exact) + slack."""

    def passes(each: Compared) -> bool:
        allowed = others.get(each.name, factor) * measure(each.expected.double() - each.exact) + slack
        return measure(each.got.double() - each.exact) <= allowed

    return passes


def largest(x: torch.Tensor) -> float:
    return float(x.abs().max())


def mean(x: torch.Tensor) -> float:
    return float(x.abs().mean())


def rms(x: torch.Tensor) -> float:
    return float(x.square().mean().sqrt())
