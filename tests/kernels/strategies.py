"""Random operands for the property tests, and running one call on both sides."""

import math
import os
import warnings
from typing import NamedTuple

import torch
from hypothesis import strategies as st

from .support import INTERPRETING, form, noise, same_values

EXAMPLES = int(os.environ.get("KBENCH_TEST_EXAMPLES", 120 if INTERPRETING or torch.cuda.is_available() else 1000))

LIMITS = [sign * 2**bits + step for bits in (7, 8, 15, 24, 31, 32, 53, 63) for sign in (1, -1) for step in (-1, 0, 1)]
NUMBERS = st.one_of(
    st.integers(-3, 3),
    st.sampled_from([*LIMITS, 2**64 - 1, 2**64, True, 0.1, -0.0, 65504.0, 65520.0, 1e39, math.inf, math.nan]),
    st.floats(-10, 10),
)


class Strided(NamedTuple):
    shape: tuple
    strides: tuple
    offset: int
    dtype: torch.dtype
    seed: int
    arrange: object = None  # takes the tensor, and returns what it should hold instead

    def make(self, device, buffers):
        size = self.offset + 3 + sum(max(n - 1, 0) * step for n, step in zip(self.shape, self.strides, strict=True))
        buffers.append(noise(size, self.dtype, device, self.seed))
        tensor = buffers[-1].as_strided(self.shape, self.strides, self.offset)
        if self.arrange:
            distinct = tensor[tuple(slice(None if step else 1) for step in self.strides)]
            distinct.copy_(self.arrange(distinct))
        return tensor


@st.composite
def strided(draw, shape, dtype, may_expand=True):
    order = draw(st.one_of(st.just(range(len(shape))[::-1]), st.permutations(range(len(shape)))))
    gappy = draw(st.booleans())
    strides, step = [0] * len(shape), 1
    for dim in order:
        step *= draw(st.sampled_from([1, 1, 2])) if gappy else 1
        if not (gappy and may_expand and draw(st.integers(0, 4)) == 4):
            strides[dim] = step
            step *= max(shape[dim], 1)
    return Strided(shape, tuple(strides), draw(st.sampled_from([0, 0, 1, 16])), dtype, draw(st.integers(0, 999)))


def shapes(min_size=0, max_size=5):
    sizes = st.sampled_from([2, 3, 1, 16, 17, 32, 5, 1, 2, 48, 0])
    lists = st.lists(sizes, min_size=min_size, max_size=max_size)
    return lists.filter(lambda shape: math.prod(filter(None, shape)) <= 6000).map(tuple)


class Outcome(NamedTuple):
    result: object  # a tensor, or the exception
    buffers: list


def attempt(function, arguments, device):
    """Calls `function` on new tensors. A string that names another argument stands for that same tensor."""
    buffers = []
    made = {name: x.make(device, buffers) if isinstance(x, Strided) else x for name, x in arguments.items()}
    made = {name: made[x] if isinstance(x, str) and x in made else x for name, x in made.items()}
    if not isinstance(made.get("out"), torch.Tensor):
        made.pop("out", None)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            result = function(**made)
    except Exception as error:
        return Outcome(error, buffers)
    assert result is made.get("out", result)
    return Outcome(result, buffers)


def assert_same_outcome(ours, theirs, right_values=None):
    """Exception type, or form and values; and every buffer, with what lies between and around the elements."""
    got, expected = ours.result, theirs.result
    if isinstance(expected, Exception):
        # A call with two faults may be refused for either, and NotImplementedError is a RuntimeError.
        assert isinstance(got, RuntimeError if isinstance(expected, RuntimeError) else type(expected)), (got, expected)
    else:
        assert isinstance(got, torch.Tensor), got
        assert form(got) == form(expected)
        if right_values and not same_values(got, expected).all():
            expected.copy_(right_values())
        assert same_values(got, expected).all(), f"got {got}, expected {expected}"
    for our, their in zip(ours.buffers, theirs.buffers, strict=True):
        assert same_values(our, their).all()
